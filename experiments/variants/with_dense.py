"""Variants on top of the control `Dense`, to ask what their gradient adds to it."""

from frcnn.experiments.variants.charge import Charge
from frcnn.experiments.variants.dense import Dense
from frcnn.experiments.variants.joint_score import Joint
from frcnn.experiments.variants.ranking import Worth
from frcnn.experiments.variants.refined_box import TrueUnits


class DenseTrueUnits(Dense, TrueUnits):
    """`TrueUnits` with the dense loss."""


class DenseCharge(Dense, Charge):
    """`Charge` with the dense loss."""


class DenseJoint(Dense, Joint):
    """`Joint` with the dense loss."""


class DenseWorth(Dense, Worth):
    """`Worth` with the dense loss."""
