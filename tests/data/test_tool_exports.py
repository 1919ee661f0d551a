"""What each labelling tool can say is heeded, or refused. Every box here is worked by hand."""

import base64

import pytest

import format_writers as write
from dataset_files import (
    BOXES,
    SIZE,
    coco,
    load_all,
    load_training,
    names,
    rounded,
    voc_object,
    voc_xml,
    write_coco,
    write_image,
    write_json,
)
from format_writers import sample, studio_region, studio_task, write_text
from frcnn.data.images import pixels, read_image
from frcnn.data.splits import load_stored
from frcnn.errors import InputError
from frcnn.settings.data import DataSettings

LYING, STANDING = (12, 20, 42, 30), [[("cat", 22, 10, 32, 40)]]  # a quarter turn apart
CENTRED = "0 0.5 0.5 0.5 0.25"  # (16, 18, 48, 30)


def one_image(root, name, contents):
    write_image(root / "a.jpg")
    (write_text if isinstance(contents, str) else write_json)(root / name, contents)
    return load_all(root)


def coco_with(root, image=(), **fields):
    data = coco(boxes=[[("cat", *LYING)]])
    data["annotations"][0] |= fields
    data["images"][0].update(image)
    write_coco(root / "result.json", root, data)
    return load_all(root)


def test_cvats_rotation_in_coco(tmp_path):
    assert rounded(coco_with(tmp_path, attributes={"rotation": 90.0})) == STANDING
    # An ellipse is written as a mask, which has been turned already.
    assert rounded(coco_with(tmp_path, attributes={"rotation": 90.0}, area=236)) == [[("cat", *LYING)]]
    with pytest.raises(InputError, match="has a rotation"):
        coco_with(tmp_path, rotation=1.57)


def test_rotations_and_several_boxes_in_voc(tmp_path):
    turned = "<attributes><attribute><name>rotation</name><value>270.0</value></attribute></attributes>"
    assert (
        rounded(one_image(tmp_path, "a.xml", voc_xml("a.jpg", [voc_object("cat", *LYING, turned)])))
        == STANDING
    )
    other = "<robndbox><cx>27</cx><cy>25</cy><w>30</w><h>10</h><angle>1.5707963</angle></robndbox>"
    split = one_image(tmp_path, "a.xml", voc_xml("a.jpg", [voc_object("cat", 2, 2, 9, 9, other)]))
    assert rounded(split) == [[*STANDING[0], ("cat", 1, 1, 9, 9)]]


def test_lvis_is_refused_unless_its_labels_are_complete(tmp_path):
    complete = {"neg_category_ids": [7], "not_exhaustive_category_ids": []}
    assert names(coco_with(tmp_path, complete)) == ["a0.jpg"]
    for change in ({"neg_category_ids": []}, {"not_exhaustive_category_ids": [3]}):
        with pytest.raises(InputError, match="incomplete, as LVIS's are"):
            coco_with(tmp_path, complete | change)


def test_an_image_that_is_named_by_its_address(tmp_path):
    data = coco()
    write_coco(tmp_path / "result.json", tmp_path, data)
    for image in data["images"]:
        image["coco_url"] = f"http://images.example/val2017/{image.pop('file_name')}"
    write_json(tmp_path / "result.json", data)
    assert rounded(load_all(tmp_path)) == BOXES


def shape(kind, *points, label="cat", group=None):
    return {"label": label, "points": points, "shape_type": kind, "group_id": group}


def labelme(root, *shapes):
    return one_image(root, "a.json", write.labelme_file("a.jpg", SIZE, shapes))


def test_labelmes_groups_masks_and_ignore_regions(tmp_path):
    mask, rectangle = shape("mask", (2, 2), (9, 9), group=1), shape("rectangle", (20, 20), (30, 30), group=1)
    assert rounded(labelme(tmp_path, mask)) == [[("cat", 2, 2, 10, 10)]]
    assert rounded(labelme(tmp_path, mask, rectangle)) == [[("cat", 2, 2, 30, 30)]]
    assert len(rounded(labelme(tmp_path, rectangle, shape("rectangle", (1, 1), (5, 5), group=1)))[0]) == 2
    ignored = shape("rectangle", (40, 0), (60, 20), label="__ignore__")
    split = labelme(tmp_path, mask, rectangle | {"label": "dog"}, ignored)
    assert rounded(split)[0][2:] == [("cat", 40, 0, 60, 20), ("dog", 40, 0, 60, 20)]
    assert split.examples[0].crowd.tolist() == [False, False, True, True]


def test_labelmes_embedded_images_are_trained_on(tmp_path):
    shown = []
    for n in range(3):
        path = write_image(tmp_path / f"{n}.png")
        shown.append(read_image(path).tolist())
        file = write.labelme_file(path.name, SIZE, [shape("rectangle", (1, 1), (9, 9))])
        write_json(tmp_path / f"{n}.json", file | {"imageData": base64.b64encode(path.read_bytes()).decode()})
        path.unlink()
    train, val = load_training(DataSettings(str(tmp_path)))
    assert sorted(pixels(one).tolist() for one in [*train.examples, *val.examples]) == sorted(shown)


def test_cvats_crowds_and_cuboids(tmp_path):
    corners = zip(("tl1", "bl1", "tr1", "br1", "tl2", "bl2", "tr2", "br2"), range(8), strict=True)
    cuboid = " ".join(f'x{name}="{2 + n}" y{name}="{20 - n}"' for name, n in corners)
    crowd = (
        '<box label="cat" xtl="1" ytl="1" xbr="5" ybr="5"><attribute name="is_crowd">true</attribute></box>'
    )
    image = write.cvat_image("a.jpg", SIZE, f'<cuboid label="cat" {cuboid}/>{crowd}')
    split = one_image(tmp_path, "annotations.xml", write.cvat_file(image))
    assert rounded(split)[0][0] == ("cat", 2, 13, 9, 20) and split.examples[0].crowd.tolist() == [False, True]


def cvat_project(root, layout, subsets):
    xml, index = "", ""
    for subset, prefix in zip(subsets, "abc", strict=True):
        images = sample(root / ("JPEGImages" if layout == "voc" else f"images/{subset}"), prefix)
        if layout == "coco":
            write.as_coco(root / "annotations", images)
            (root / "annotations/result.json").rename(root / f"annotations/instances_{subset}.json")
        elif layout == "voc":
            write.as_voc(root, images)
            write_text(root / f"ImageSets/Main/{subset}.txt", "".join(f"{prefix}{n}\n" for n in range(3)))
        elif layout == "xml":
            xml += write.cvat_images(images, f' subset="{subset}"')
            write_text(root / "annotations.xml", write.cvat_file(xml))
        else:
            write.yolo_labels(root / "labels" / subset, images)
            write_text(root / f"{subset}.txt", "".join(f"data/images/{subset}/{i[0]}\n" for i in images))
            if layout == "ultralytics":
                index += f"{subset}: {subset}.txt\n"
                write_text(root / "data.yaml", f"{index}names: [cat, dog]\npath: .\n")
            else:
                index += f"{subset} = data/{subset}.txt\n"
                write_text(
                    root / "obj.data", f"classes = 2\n{index}names = data/obj.names\nbackup = backup/\n"
                )
                write_text(root / "obj.names", "cat\ndog\n")


@pytest.mark.parametrize("layout", ["coco", "voc", "xml", "ultralytics", "darknet"])
@pytest.mark.parametrize("subsets", [("Train", "Validation", "default"), ("by day", "Night", "TEST")])
def test_cvats_subsets_under_any_name(tmp_path, layout, subsets):
    cvat_project(tmp_path, layout, subsets)
    named = {} if subsets[0] == "Train" else {"train_split": subsets[0], "val_split": "night"}
    train, val = load_training(DataSettings(str(tmp_path), **named))
    assert (names(train), names(val)) == ([f"a{n}.jpg" for n in range(3)], [f"b{n}.jpg" for n in range(3)])
    assert rounded(train) == rounded(val) == BOXES
    assert "Not trained on or scored" in val.notes[-1]
    assert names(load_stored(DataSettings(str(tmp_path)), subsets[2]))[0] == "c0.jpg"


def yolo(root, line, index="names: [cat]"):
    write_image(root / "images/a.jpg")
    write_text(root / "labels/a.txt", line)
    write_text(root / "data.yaml", index)
    return rounded(load_all(root))


@pytest.mark.parametrize(
    ("more", "index"),
    [(" .4 .5 2 0 0 0", ""), (" .4 .5 2", ""), (" .4 .5 .6 .55", "\nkpt_shape: [2, 2]")],
)
@pytest.mark.parametrize("splits", ["", "\ntrain: images"])
def test_yolos_keypoints_leave_the_box_alone(tmp_path, more, index, splits):
    assert yolo(tmp_path, CENTRED + more, f"names: [cat]{index}{splits}") == [[("cat", 16, 18, 48, 30)]]


@pytest.mark.parametrize(
    ("more", "said"),
    [
        (" .9", "a confidence"),
        (" .9 1", "a confidence"),
        (" .9 17", "a track"),
        (" .4 .5 .6 .5", "keypoints"),
    ],
)
def test_yolos_other_columns_are_not_read_as_a_polygon(tmp_path, more, said):
    with pytest.raises(InputError, match=f"line 1: .*{said}"):
        yolo(tmp_path, CENTRED + more)


@pytest.mark.parametrize("points", [".25 .25 .75 .25 .75 .5 .25 .5", ".25 .25 .75 .25 .5 .5"])
def test_yolos_oriented_boxes_and_triangles_are_polygons(tmp_path, points):
    assert yolo(tmp_path, f"0 {points}") == [[("cat", 16, 12, 48, 24)]]


def test_yolos_count_of_classes_holds_without_names(tmp_path):
    with pytest.raises(InputError, match="the class is 3, but there are 3 classes"):
        yolo(tmp_path, "3" + CENTRED[1:], "train: images\nnc: 3")


def test_each_folders_list_of_classes(tmp_path):
    for day, order in (("monday", ("cat", "dog")), ("tuesday", ("dog", "cat"))):
        write.yolo_labels(tmp_path / day, sample(tmp_path / day, day), order)
        write_text(tmp_path / day / "classes.txt", "\n".join(order))
    assert rounded(load_all(tmp_path, train_annotations=str(tmp_path))) == BOXES * 2
    write_text(tmp_path / "data.yaml", "train: [monday, tuesday]\nnc: 2")
    assert rounded(load_all(tmp_path)) == BOXES * 2
    write_text(tmp_path / "data.yaml", "train: [monday, tuesday]\nnames: [cat, dog]")
    with pytest.raises(InputError, match=r"'dog' is class 0 in .*classes\.txt, and 1 in"):
        load_all(tmp_path)


@pytest.mark.parametrize("pattern", ["A{}.TXT", "a{}.jpg.txt", "label_{}.txt"])
def test_label_files_are_matched_to_their_images_or_refused(tmp_path, pattern):
    for n in range(6):
        write_image(tmp_path / f"images/a{n}.jpg")
        write_text(tmp_path / "labels" / (pattern if n else "a{}.txt").format(n), CENTRED)
    write_text(tmp_path / "data.yaml", "train: images\nnames: [cat]")
    if pattern.startswith("label"):
        with pytest.raises(InputError, match=r"5 images have no label file .* 5 label files have no image"):
            load_all(tmp_path)
    else:
        assert rounded(load_all(tmp_path)) == [[("cat", 16, 18, 48, 30)]] * 6


@pytest.mark.parametrize(
    "text",
    [
        '"image","xmin","ymin","xmax","ymax","label"\n"a.jpg",1,2,30,40,"cat"',
        "image_path,xmin,ymin,xmax,ymax,label\na.jpg,1,2,30,40,cat\na.jpg,0,0,0,0,cat",
        "image_id,class_id,class_name,x_min,y_min,x_max,y_max\na,7,cat,1,2,30,40",
        "Image Name;X1;Y1;X2;Y2;Category\na.jpg;1;2;30;40;cat",
    ],
)
def test_the_usual_names_of_columns(tmp_path, text):
    assert rounded(one_image(tmp_path, "export.csv", text)) == [[("cat", 1, 2, 30, 40)]]


def test_a_tables_columns_for_splits_crowds_and_rotations(tmp_path):
    sample(tmp_path)
    rows = "a0.jpg,cat,1,2,30,40,train,0,0\na1.jpg,cat,1,2,30,40,val,1,0\na2.jpg,cat,1,2,30,40,test,0,15\n"
    write_text(tmp_path / "all.csv", "file,label,xmin,ymin,xmax,ymax,split,iscrowd,angle\n" + rows)
    train, val = load_training(DataSettings(str(tmp_path)))
    assert (names(train), names(val), val.examples[0].crowd.tolist()) == (["a0.jpg"], ["a1.jpg"], [True])
    with pytest.raises(InputError, match="line 4: the box has a rotation"):
        load_stored(DataSettings(str(tmp_path)), "test")


def test_label_studios_shapes(tmp_path):
    cat = {"x": 50, "y": 25, "rotation": 90}  # at (32, 12)
    regions = [
        studio_region(SIZE, "rectanglelabels", **cat, width=25, height=12.5, rectanglelabels=["cat"]),
        studio_region(SIZE, "ellipselabels", **cat, radiusX=12.5, radiusY=12.5, ellipselabels=["cat"]),
        studio_region(SIZE, "polygon", points=[[0, 0], [50, 0], [25, 50]]) | {"id": "x"},
        studio_region(SIZE, "labels", labels=["dog"]) | {"id": "x"},
        studio_region(SIZE, "keypointlabels", x=1, y=1, width=0.2, keypointlabels=["eye"]),
    ]
    tasks = [studio_task("a.jpg", regions), studio_task("skipped.jpg", [], was_cancelled=True)]
    expected = [[("cat", 26, 12, 32, 28), ("cat", 26, 4, 38, 20), ("dog", 0, 0, 32, 24)]]
    assert rounded(one_image(tmp_path, "project.json", tasks)) == expected

    flat = regions[0]["value"] | {"original_width": SIZE[1], "original_height": SIZE[0]}
    minimal = [{"image": "/data/local-files/?d=photos%2Fa.jpg", "label": [flat], "annotator": 1}]
    assert rounded(one_image(tmp_path, "project.json", minimal)) == [expected[0][:1]]

    tasks[0]["annotations"] *= 2
    with pytest.raises(InputError, match="has 2 annotations"):
        one_image(tmp_path, "project.json", tasks)
    del regions[0]["value"]["x"]
    with pytest.raises(InputError, match="region 1 lacks its x"):
        one_image(tmp_path, "project.json", [studio_task("a.jpg", regions)])
    brush = studio_region(SIZE, "brushlabels", format="rle", rle=[0], brushlabels=["cat"])
    with pytest.raises(InputError, match="brush"):
        one_image(tmp_path, "project.json", [studio_task("a.jpg", [brush])])


def test_any_row_of_an_image_may_state_its_split(tmp_path):
    sample(tmp_path)
    header = "file,label,xmin,ymin,xmax,ymax,angle,split\n"
    rows = (
        "a0.jpg,cat,1,2,7,8,front,Train\na0.jpg,cat,5,5,9,9,,\na1.jpg,cat,1,2,7,8,,val\na2.jpg,cat,1,2,9,9,,"
    )
    write_text(tmp_path / "all.csv", header + rows + "train")
    assert list(map(len, rounded(load_training(DataSettings(str(tmp_path)))[0]))) == [2, 1]
    write_text(tmp_path / "all.csv", header + rows)
    with pytest.raises(InputError, match=r"blank for a2\.jpg"):
        load_training(DataSettings(str(tmp_path)))


def test_a_table_of_four_corners_is_not_read_from_two(tmp_path):
    with pytest.raises(InputError, match="four corners"):
        one_image(tmp_path, "a.csv", "filename,label,x1,y1,x2,y2,x3,y3,x4,y4\na.jpg,cat,1,1,9,2,9,9,1,8")


def test_a_few_odd_keypoints_do_not_make_polygons_of_the_rest(tmp_path):
    lines = [" .4 .5 .6 .5"] * 5 + [" -1 -1 -1 -1", " .9 .9 .6 .5"]
    with pytest.raises(InputError, match="kpt_shape"):
        yolo(tmp_path, "\n".join(CENTRED + more for more in lines))


def test_another_datasets_names_beside_an_index_do_not_count(tmp_path):
    write_text(tmp_path / "coco.names", "person\ncar\ncat\n")
    assert yolo(tmp_path, CENTRED, "train: images\nnames: [cat]") == [[("cat", 16, 18, 48, 30)]]


def test_makesenses_csv_gives_a_corner_and_a_size(tmp_path):
    write_image(tmp_path / "a.jpg")
    header = "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height"
    write_text(tmp_path / "labels.csv", f"{header}\ncat,4,6,20,30,a.jpg,64,48\n")
    assert rounded(load_all(tmp_path)) == [BOXES[0][:1]]


def test_label_studio_renames_what_is_uploaded(tmp_path):
    write_image(tmp_path / "my cat (1).jpg")
    write.as_label_studio(tmp_path, [("my_cat_1.jpg", SIZE, BOXES[0])])
    split = load_all(tmp_path)
    assert (names(split), rounded(split)) == (["my cat (1).jpg"], BOXES[:1])
    write_image(tmp_path / "my cat [1].jpg")
    with pytest.raises(InputError, match="could be any of"):
        load_all(tmp_path)


def test_coco_images_may_have_a_filename(tmp_path):
    data = coco("flight")
    write_coco(tmp_path / "annotations.json", tmp_path, data)
    for image in data["images"]:
        image["filename"] = image.pop("file_name")
    write_json(tmp_path / "annotations.json", data)
    assert rounded(load_all(tmp_path)) == BOXES


def test_a_voc_object_with_two_names_is_two_objects_or_is_refused(tmp_path):
    write_image(tmp_path / "a.jpg")
    cat, dog = voc_object("cat", 5, 7, 24, 36), voc_object("dog", 31, 11, 60, 20)
    write_text(tmp_path / "a.xml", voc_xml("a.jpg", [(cat + dog).replace("</object>\n<object>", "")]))
    assert rounded(load_all(tmp_path)) == BOXES[:1]
    write_text(tmp_path / "a.xml", voc_xml("a.jpg", [voc_object("cat", 5, 7, 24, 36, "<name>dog</name>")]))
    with pytest.raises(InputError, match=r"several <name>s \(dog, cat\)"):
        load_all(tmp_path)
