import csv
import unicodedata

import numpy as np
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import tf_gridmix as gm

IMAGES, IDS = tiny.make_arrays(30)
NAMES = ["blue jay", "red fox", "red kite"]
TAGS = [["haze"], ["haze", "road"], ["road", "water"], ["haze", "road", "water"], []] * 6
MATRIX = np.array([[name in tags for name in ("haze", "road", "water")] for tags in TAGS], int)


def write_images(root, paths):
    for image, path in zip(IMAGES, paths, strict=True):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / path)
    return root


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("set"), [f"images/{index:03}.png" for index in range(30)])


def load_table(root, header, format_row, options=""):
    path = root / "labels.csv"
    path.write_text(header + "".join(f"{format_row(index)}\n" for index in range(30)), "utf-8")
    return gm.load_data(root, labels=f"{path}{options}", verbose=False)


def get_fingerprint(source):
    return gm.load_data(source, verbose=False).fingerprint


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("filename,label\n", "{i:03}.png,{name}"),
        ("", "{i:03}.png,{name}"),
        ("\ufeffBird survey\r\n\r\nSpecies ; Photo\r\n", '"{name}" ; images\\{i:03}.PNG\r\n;\r'),
        ("id\tbreed\n", "{i}\t{name}"),
        (",id,what\n", "{reverse},{i:03},{name}"),
        ("path,class_id,class_name\n", "/mnt/old/disk/{i:03}.png,{id},{name}"),
        ("file,width,label,checked,blurred\n", "./images/{i:03}.png,8,{name},1,0"),
        ("image,red kite,blue jay,red fox\n", "{i:03},{one_hot[2]},{one_hot[0]},{one_hot[1]}"),
        ("file,bird,note,author\n", "{i:03}.png,{name},,"),
        ("file,label\n", "{i:03}.png,{name}\n{i:03}.png,{name}"),
    ],
)
def test_single_label_formats(root, header, row):
    def format_row(i):
        return row.format(i=i, reverse=29 - i, id=IDS[i], name=NAMES[IDS[i]], one_hot=np.eye(3)[IDS[i]])

    data = load_table(root, header, format_row)
    assert (data.classes, data.fingerprint) == (NAMES, get_fingerprint((IMAGES, IDS)))


@pytest.mark.parametrize("row", ["{i:03}.png {id}", "{i},{id}.0"])
def test_numeric_classes_sort_by_value(root, row):
    data = load_table(root, "", lambda i: row.format(i=i, id=(2, 10, 100)[IDS[i]]))
    assert (data.classes, data.fingerprint) == (["2", "10", "100"], get_fingerprint((IMAGES, IDS)))


@pytest.mark.parametrize(
    ("header", "format_labels"),
    [
        ("image_name,tags\n", lambda i: " ".join(TAGS[i])),
        ("Image Index,Finding Labels,Age\n", lambda i: "|".join(TAGS[i]) + f",{20 + i}"),
        ("file,labels\n", lambda i: '"' + ", ".join(TAGS[i]) + '"'),
        ("file,label\n", lambda i: f'"{TAGS[i]}"'),
        ("file,labels\n", lambda i: ",".join(TAGS[i])),
        ("", lambda i: ",".join(TAGS[i])),
        ("file,label_1,label_2,label_3\n", lambda i: ",".join(TAGS[i])),
        ("file,label\n", lambda i: f"\n{i:03}.png,".join(TAGS[i])),
        ("file, haze, road, water\n", lambda i: ", ".join(map(str, MATRIX[i]))),
        ("file,haze,road,water\nunit,-,-,-\n", lambda i: ",".join(f"{x:.2E}" for x in MATRIX[i])),
        ("file,haze,road,water\nunknown,0,1,1\n", lambda i: ",".join(map(str, 2 * MATRIX[i] - 1))),
        ("file,haze,road,water,note\n", lambda i: ",".join(map(str, MATRIX[i] > 0)) + f",day {i}"),
    ],
)
def test_multi_label_formats(root, header, format_labels):
    data = load_table(root, header, lambda i: f"{i:03}.png,{format_labels(i)}")
    assert data.is_multi_label and data.classes == ["haze", "road", "water"]
    assert data.fingerprint == get_fingerprint((IMAGES, MATRIX))


@given(
    st.lists(st.text("abcé_-'\"", min_size=1), min_size=3, max_size=3, unique=True), st.sampled_from(",;\t")
)
def test_names_written_by_the_csv_module_round_trip(root, names, delimiter):
    with (root / "labels.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows((f"{i:03}.png", names[IDS[i]]) for i in range(30))
    data = gm.load_data(root, labels="labels.csv", verbose=False)
    assert [data.classes[label] for label in data.train.labels] == [names[i] for i in IDS[data.train.rows]]


@pytest.mark.parametrize(
    ("header", "train", "test"),
    [("split", "train", "Test"), ("is_valid", "False", "True"), ("", "train", "val")],
)
def test_split_column(root, header, train, test):
    data = load_table(root, f"id,label,{header}\n", lambda i: f"{i},{IDS[i]},{train if i < 21 else test}")
    assert data.fingerprint == get_fingerprint(((IMAGES[:21], IDS[:21]), (IMAGES[21:], IDS[21:])))


def test_split_directories_and_unicode_forms(tmp_path):
    paths = [f"{'train' if i < 21 else 'test'}/é{i % 21}.png" for i in range(30)]
    write_images(tmp_path, [unicodedata.normalize("NFD", path) for path in paths])
    data = load_table(tmp_path, "", lambda i: f"{paths[i]},{IDS[i]}")
    assert data.fingerprint == get_fingerprint(((IMAGES[:21], IDS[:21]), (IMAGES[21:], IDS[21:])))
    with pytest.raises(ValueError, match=r"'é0' in .* may be 'test/.*', 'train/"):
        load_table(tmp_path, "", lambda i: f"é{i},{IDS[i]}")
    data = gm.load_data(tmp_path, labels=(tmp_path / "labels.csv").rename(tmp_path / "trainLabels.csv"))
    assert data.fingerprint == get_fingerprint((IMAGES[:21], IDS[:21]))


def test_unused_rows_images_and_columns_are_counted(root):
    rows = {0: "gone.png,0,x", 1: "001.png,,x", 2: "002.png,NA,x"}
    data = load_table(root, "file,label,camera\n", lambda i: rows.get(i, f"{i:03}.png,{IDS[i]},x"))
    assert data.fingerprint == get_fingerprint((IMAGES[3:], IDS[3:]))
    assert {entry["reason"]: entry["examples"] for entry in data.skipped} == {
        "rows without an image": ["gone.png"],
        "images without a row": ["images/000.png"],
        "images without a label or a split": ["images/001.png", "images/002.png"],
        "columns": ["camera"],
    }


@pytest.mark.parametrize(
    ("header", "format_row", "option", "classes"),
    [
        ("file,shape,size\n", lambda i: f"{i},s{i % 3},z{i % 2}", "column=shape", ["s0", "s1", "s2"]),
        ("", lambda i: f"{i},s{i % 3},z{i % 2}", "column=2", ["s0", "s1", "s2"]),
        ("file,bird,ok,dark\n", lambda i: f"{i},s{i % 3},1,{i % 2}", "column=bird", ["s0", "s1", "s2"]),
        ("id,label\n", lambda i: f"{i},{('a b', 'a b c')[i % 2]}", "multi_label=true", ["a", "b", "c"]),
        ("left,right,label\n", lambda i: f"{i},{29 - i},{i % 2}", "file_column=left", ["0", "1"]),
        ("id,labels\n", lambda i: f"{i},{'ab'[i % 2]} x", "multi_label=false", ["a x", "b x"]),
        ("id,labels\n", lambda i: f"{i},{'ab'[i % 2]} x", "multi_label=true", ["a", "b", "x"]),
        ("id,label\n0,b\n", lambda i: f"{i},{'ab'[i % 2]}", "multi_label=true", ["a", "b"]),
    ],
)
def test_ambiguous_tables_name_the_option(root, header, format_row, option, classes):
    with pytest.raises(ValueError, match=f"labels.csv:{option}"):
        load_table(root, header, format_row)
    assert load_table(root, header, format_row, f":{option}").classes == classes


@pytest.mark.parametrize(
    ("format_row", "message"),
    [
        (lambda i: f"other{i}.png,a", "No row of"),
        (lambda i: f"{i:03}.png,{i / 8}", "not fractions"),
        (
            lambda i: f"{i:03}.png,{i % 2},1,{'#REF!' if i == 9 else 0}",
            "column '4' holds 0 and 1, but also '#REF!'",
        ),
        (lambda i: f"{i:03}.png,{('cat', 'Cat', 'dog')[i % 3]}", "differ only in case: '.at', '.at'"),
        (lambda i: f"{i % 29:03}.png,a,{('train', 'test')[i % 2]}", "in two splits"),
    ],
)
def test_invalid_tables(root, format_row, message):
    with pytest.raises(ValueError, match=message):
        load_table(root, "", format_row)
