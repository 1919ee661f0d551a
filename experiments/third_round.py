"""Variants on top of the control, to ask what the gradient adds to it. See protocols/people.md."""

from frcnn.experiments.second_round import Joint, TrueUnits, Worth
from frcnn.experiments.variants import Charge, Dense


class DenseTrueUnits(Dense, TrueUnits):
    pass


class DenseCharge(Dense, Charge):
    pass


class DenseJoint(Dense, Joint):
    pass


class DenseWorth(Dense, Worth):
    pass
