import numpy as np
import pytest
from detection_sets import write_text

from tf_gridmix.data.annotations.boxes import ReaderOptions, to_corners
from tf_gridmix.data.annotations.table import read_table

HEADER = "file,class,xmin,ymin,xmax,ymax,score\n"


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "a.jpg,cat,10,20,30.5,60,0.25",
        "\ufeff" + HEADER.replace("\n", "\r\n") + '"a.jpg", "cat", 10, 20, 30.5, 60, 25%\r\n,,,\r\n\r\n',
        "sep=;\nImage Name;Label;X1;Y1;X2;Y2;Confidence\na.jpg;cat;10;20;30,5;60;0,25",
        "Detections\n\nconf\tpath\tcategory\tleft\ttop\twidth\theight\n0.25\ta.jpg\tcat\t10\t20\t20.5\t40",
        "image,class,name,x_center,y_center,w,h,confidence\na.jpg,15,cat,20.25,40,20.5,40,0.25",
        "file,class,xmin,xmax,ymin,ymax,width,height,score\na.jpg,cat,10,30.5,20,60,20.5,40,0.25",
    ],
)
def test_dialects_and_column_names_give_the_same_box(tmp_path, text):
    table = read_table(write_text(tmp_path / "boxes.csv", text), True, ReaderOptions())
    assert (table.images, table.classes, table.scores.tolist(), table.sizes) == (
        ["a.jpg"],
        ["cat"],
        [0.25],
        None,
    )
    np.testing.assert_allclose(to_corners(table.boxes, table.box_format), [[10, 20, 30.5, 60]])


def test_open_images_columns_are_relative(tmp_path):
    text = "ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf\n00a,/m/01,0.1,0.5,0,1,1"
    table = read_table(write_text(tmp_path / "boxes.csv", text), False, ReaderOptions())
    assert (table.box_format, table.boxes.tolist(), table.crowd.tolist()) == (
        "rel_xyxy",
        [[0.1, 0, 0.5, 1]],
        [True],
    )


def test_bare_x_and_y_need_a_box_format(tmp_path):
    path = write_text(tmp_path / "boxes.csv", "file,class,x,y,w,h\na.jpg,cat,10,20,4,6")
    with pytest.raises(ValueError, match="--box-format xywh or --box-format center_xywh"):
        read_table(path, False, ReaderOptions())
    assert read_table(path, False, ReaderOptions(box_format="center_xywh")).box_format == "center_xywh"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.jpg,cat,1,2,3,4,0.5", "needs a header"),
        ("file,width,height,class,xmin,ymin,ymax,score\na.jpg,80,50,cat,1,2,4,0.5", "needs a header"),
        (HEADER + 'a.jpg,cat,1,2,"1,300",4,0.5', "line 2: xmax must be a number.*'1,300'"),
        (HEADER + "a.jpg,cat,1,2,3,4,0,5", "line 2: the row has more fields"),
        (HEADER + "\na.jpg,cat,1,,3,4,0.5", "line 3: ymin must be a number"),
        (HEADER + "a.jpg,,1,2,3,4,0.5", "line 2: class must be a name"),
        (HEADER.replace("score", "xmin") + "a.jpg,cat,1,2,3,4,5", "more than one column named 'xmin'"),
        (HEADER.replace(",score", "") + "a.jpg,cat,1,2,3,4", "no 'score'"),
    ],
)
def test_ambiguous_tables_name_the_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read_table(write_text(tmp_path / "boxes.csv", text), True, ReaderOptions())
