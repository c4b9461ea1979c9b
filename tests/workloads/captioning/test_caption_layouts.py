"""The same few captions, laid out as people have them."""

import gzip
import json
import os

import polars as pl
import pytest

from tests.support.captions import names_in, prepared, write_photos, write_set, write_table
from tests.support.remote_files import served
from trainshed.errors import UserError
from trainshed.files.downloads import Downloads
from trainshed.workloads.captioning.caption_files import CaptionReader
from trainshed.workloads.captioning.layouts import read_layout

CAPTIONS = {
    "1.jpg": ["A dog , wet ; runs .", 'A "stop" sign | red'],
    "2.jpg": ["Un café à 3 €", "NA"],
}
PAIRS = [(name, caption) for name, captions in CAPTIONS.items() for caption in captions]


def lines(form, header=""):
    return header + "".join(form.format(*pair, n=n % 2) + "\n" for n, pair in enumerate(PAIRS))


def coco(pairs):
    ids = {name: number for number, name in enumerate(dict(pairs))}
    return json.dumps(
        {
            "images": [{"id": number, "file_name": name} for name, number in ids.items()],
            "annotations": [{"image_id": ids[name], "caption": f"{c} \n"} for name, c in pairs],
        }
    )


def read(path, images_path=None, **columns):
    return read_layout(str(path), images_path and str(images_path), CaptionReader(**columns))


def captions_of(collection):
    return {entry.picture.name.rpartition("/")[2]: entry.captions for entry in collection.entries}


FRAME = pl.DataFrame(PAIRS, ["image", "caption"], orient="row")
LISTS = pl.DataFrame({"file_name": list(CAPTIONS), "captions": list(CAPTIONS.values())})
KARPATHY = [{"filename": n, "sentences": [{"raw": c} for c in cs]} for n, cs in CAPTIONS.items()]
FILES = {
    "Flickr8k.token.txt": lines("{}#{n}\t{}"),
    "captions.txt": FRAME.write_csv(),
    "unquoted.csv": lines("{},{}", "image,caption\n"),
    "headless.csv": FRAME.write_csv(include_header=False),
    "spaces.txt": lines("{} {}"),
    "results.csv": lines("{}| {n}| {}", "image_name| comment_number| comment\n"),
    "excel.csv": ("\ufeffMy export\n\n" + FRAME.write_csv(separator=";", line_terminator="\r\n")),
    "swapped.tsv": FRAME.select(Text="caption", Image_Path="image").write_csv(separator="\t"),
    "latin.csv": FRAME.write_csv().encode("cp1252"),
    "wide.csv": "id,image,caption_1,caption_2\n"
    + pl.DataFrame([[7, n, *c] for n, c in CAPTIONS.items()], orient="row").write_csv(
        include_header=False
    ),
    "pandas.csv": LISTS.with_columns(captions=pl.Series(map(str, CAPTIONS.values()))).write_csv(),
    "elsewhere.csv": lines("C:\\Users\\me\\pics\\{},{}", "path,caption\n").replace("jpg", "JPG"),
    "ids.csv": lines("{},{}", "image_id,caption\n").replace(".jpg", ""),
    "utf16.txt": lines("{}#{n}\t{}").encode("utf-16"),
    "packed.csv.gz": gzip.compress(FRAME.write_csv().encode()),
    "coco.json": coco(PAIRS),
    "dataset_flickr8k.json": json.dumps({"images": KARPATHY}),
    "by_name.json": json.dumps(CAPTIONS, indent=2),
    "metadata.jsonl": LISTS.write_ndjson(),
    "records.json": FRAME.write_json(),
    "lists.parquet": LISTS.write_parquet,
    "book.xlsx": FRAME.write_excel,
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_is_read_by_its_own_name_or_its_folders(tmp_path, name):
    write_photos(tmp_path / "Images", CAPTIONS)
    if callable(content := FILES[name]):
        content(tmp_path / name)
    else:
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    for path in (tmp_path, tmp_path / name):
        collection = read(path)
        assert captions_of(collection) == CAPTIONS
        assert collection.warnings == []


def test_a_text_beside_each_image(tmp_path):
    write_photos(tmp_path, CAPTIONS)
    for name, captions in CAPTIONS.items():
        (tmp_path / name).with_suffix(".txt").write_text("\n".join(captions), encoding="utf-8")
    assert captions_of(read(tmp_path)) == CAPTIONS


def test_flickr8k_as_downloaded(tmp_path):
    names = [f"{number}_ab.jpg" for number in range(9)]
    write_photos(tmp_path / "Flicker8k_Dataset", names)
    write_photos(tmp_path / "__MACOSX", names)
    (text := tmp_path / "Flickr8k_text").mkdir()
    tokens = "".join(f"{name}#0\tA dog runs .\n" for name in [*names, "9_ab.jpg.1"])
    (text / "Flickr8k.token.txt").write_text(tokens)
    (text / "Flickr8k.lemma.token.txt").write_text(tokens.replace("runs", "run"))
    (text / "ExpertAnnotations.txt").write_text(f"{names[0]}\t{names[1]}#2\t1\t1\t1\n")
    for split, listed in {"train": names[:4], "dev": names[4:6], "test": names[6:8]}.items():
        (text / f"Flickr_8k.{split}Images.txt").write_text("\r\n".join(listed))
    for path in (tmp_path, text, text / "Flickr8k.token.txt"):
        data = prepared(path)
        assert [len(data.splits[split]) for split in ("train", "val", "test")] == [4, 2, 2]
        assert names_in(data, "val") == set(names[4:6])
        assert data.vocabulary.words == ["a", "dog", "runs"]
        assert "not found: 9_ab.jpg.1" in data.warnings[0]
        assert "none of the data's own splits: 8_ab.jpg" in data.warnings[1]
    assert sum(map(len, prepared(tmp_path, split=[0.6, 0.2, 0.2]).splits.values())) == 9


def test_coco_trains_on_train_and_halves_val(tmp_path):
    (notes := tmp_path / "annotations").mkdir()
    for first, split in ((0, "train"), (10, "val")):
        names = [f"{number:012}.jpg" for number in range(4)]  # the same names in both folders
        write_photos(tmp_path / f"{split}2017", names, first)
        (notes / f"captions_{split}2017.json").write_text(coco([(n, split) for n in names]))
        (notes / f"instances_{split}2017.json").write_text("never read")
    for path in (tmp_path, notes, notes / "captions_*.json"):
        data = prepared(path)
        assert [len(images) for images in data.splits.values()] == [4, 2, 2]
        assert all(e.picture.name.startswith(e.captions[0]) for e in data.entries)
        assert data.vocabulary.words == ["train"]
        assert data.warnings == []
    assert len(read(notes / "captions_val2017.json").entries) == 4


def test_a_test_file_is_held_out_though_no_other_is_called_train(tmp_path):
    rows = write_set(tmp_path)
    write_table(tmp_path / "captions.csv", rows[3:])
    write_table(tmp_path / "captions_test.csv", rows[:3])
    assert names_in(prepared(tmp_path), "test") == {name for name, _ in rows[:3]}


def test_splits_that_cannot_be_used_are_not_dropped_in_silence(tmp_path):
    rows = [(*row, ("train", "other")[n % 2]) for n, row in enumerate(write_set(tmp_path))]
    write_table(tmp_path / "captions.csv", rows, ("image", "caption", "split"))
    assert "own splits are not used" in prepared(tmp_path).warnings[0]


def test_an_images_own_name_gives_it_no_split(tmp_path):
    write_photos(tmp_path, names := ["train_station.jpg", "driving_test.jpg", "val/a.jpg"])
    for name in names:
        (tmp_path / name).with_suffix(".txt").write_text("a picture")
    assert [entry.split for entry in read(tmp_path).entries] == [None, None, "val"]


def test_the_same_captions_in_two_files_count_once(tmp_path):
    write_photos(tmp_path, CAPTIONS)
    for name in ("Flickr8k.token.txt", "captions.txt"):
        (tmp_path / name).write_text(FILES[name], encoding="utf-8")
    assert captions_of(read(tmp_path)) == CAPTIONS


def test_a_guess_is_announced_and_a_runs_own_files_are_no_data(tmp_path):
    write_photos(tmp_path, CAPTIONS)
    write_table(tmp_path / "t.csv", PAIRS, ("Bild", "Satz"))
    (run := tmp_path / "outputs" / "run").mkdir(parents=True)
    (run / "status.json").write_text("{}")
    FRAME.with_columns(caption=pl.lit("the model's")).write_parquet(run / "predictions.parquet")
    collection = read(tmp_path)
    assert captions_of(collection) == CAPTIONS
    assert collection.warnings == ["t.csv: took the column Satz for the captions."]


def test_a_name_is_never_given_to_another_folders_image(tmp_path):
    write_photos(tmp_path, ["cats/1.jpg", "cats/2.jpg", "dogs/2.jpg"])
    write_table(tmp_path / "c.csv", [("cats/1.jpg", "cat"), ("dogs/1.jpg", "dog"), ("2.jpg", "?")])
    collection = read(tmp_path)
    assert captions_of(collection) == {"1.jpg": ["cat"]}
    assert collection.warnings == [
        "Left out 1 image, not found: dogs/1.jpg.",
        "Left out 1 image, named like several files: 2.jpg.",
    ]


def test_columns_and_the_images_folder_can_be_named(tmp_path):
    write_photos(tmp_path / "far", CAPTIONS)
    (path := tmp_path / "near" / "t.csv").parent.mkdir()
    write_table(path, [(name, 1, caption) for name, caption in PAIRS], ("Bild", "Nr", "Satz"))
    with pytest.raises(UserError, match=r"Bild, Nr, Satz\. Name them with data\.image"):
        read(path)
    with pytest.raises(UserError, match=r"None of the images.*data\.images_path"):
        read(path, image="Bild", caption="Satz")
    assert captions_of(read(path, tmp_path / "far", image="Bild", caption="Satz")) == CAPTIONS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("captions.json", coco(PAIRS)[:-20].encode(), "not valid JSON"),
        ("a.json", b'{"images": [], "annotations": [{"image_id": 1}]}', r"captions_\*\.json"),
        ("captions.csv", b"image,caption\n", "holds no captions"),
        ("captions.txt", b"1.jpg,0,a dog\n1.jpg,1,a cat", "more than two columns"),
        ("c.csv", b"image,caption,split\n1.jpg,a dog, wet,test", "line 2.*in quotes"),
        ("a.json", b'[{"image": "1.jpg", "caption": "a dog"}, 3]', "holds no captions"),
        ("captions.csv", b"", "holds no captions"),
        ("1.jpg", b"\xff\xd8\xff\xe0\0\x10JFIF\0\1", "Name a file of captions"),
    ],
)
def test_a_file_without_captions_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        read(tmp_path / name)


def test_an_empty_path_is_refused():
    with pytest.raises(UserError, match="The path is empty"):
        read(" ")


def test_a_download_evicts_only_old_downloads(tmp_path):
    ours, theirs = (tmp_path / "downloads" / name for name in ("0a" * 16, "my-photos"))
    for folder in (ours, theirs):
        folder.mkdir(parents=True)
        os.utime(folder, (0, 0))
    write_set(tmp_path / "data")
    with served(tmp_path / "data") as url:
        Downloads(tmp_path, write=True).local(url, bool, "image")
    assert (ours.exists(), theirs.exists()) == (False, True)


def test_a_url_gives_the_same_data_as_its_folder(tmp_path):
    write_set(folder := tmp_path / "data")
    local = prepared(folder)
    with served(folder) as url:
        assert prepared(url).fingerprint == local.fingerprint
        assert prepared(f"{url}/captions.csv", images_path=url).fingerprint == local.fingerprint
        with pytest.raises(UserError, match="only the files that the config names"):
            prepared(f"{url}/captions.csv")


def test_a_wrong_path_is_refused(tmp_path):
    write_photos(tmp_path / "photos", CAPTIONS)
    with pytest.raises(UserError, match="Did you mean photos"):
        read(tmp_path / "photo")
    with pytest.raises(UserError, match="holds no captions"):
        read(tmp_path / "photos")


@pytest.mark.parametrize(("name", "images"), [("coco", 370), ("flickr8k", 42)])
def test_the_real_layouts(real_data, name, images):
    collection = read(real_data / "captions" / name)
    assert [len(entry.captions) for entry in collection.entries] == [5] * images
    assert collection.warnings == []
