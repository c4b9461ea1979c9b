"""Files as they really are, against known frame numbers and against ffmpeg's own decode."""

import shutil
from fractions import Fraction

import numpy as np
import pytest

from tests.support.needs import require
from tests.support.videos import (
    counting,
    decoded_by_ffmpeg,
    distance,
    ffmpeg,
    numbers,
    write_video,
)
from trainshed.workloads.video.decoding import decode, screen
from trainshed.workloads.video.settings import VideoSettings

SETTINGS = VideoSettings(num_frames=9, max_height=32, max_width=48)
FAST_START = {"movflags": "faststart"}


def outcome(path, settings=SETTINGS):
    return screen(str(path), settings) or decode(str(path), settings)


@pytest.fixture
def has_ffmpeg():
    require(shutil.which("ffmpeg"), "ffmpeg is not installed")


def pattern(count=12, height=48, width=80):
    """Smooth, moving, and unlike each of its turns and mirror images."""
    y, x = np.mgrid[:height, :width] / np.array([height, width])[:, None, None]
    planes = ([255 * x, 255 * y, 128 + 127 * np.sin(6 * x * y + i / 2)] for i in range(count))
    return [np.stack(each, axis=-1).astype(np.uint8) for each in planes]


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "avi", "flv", "h264"])
@pytest.mark.parametrize("fps", [16, 25, Fraction(30000, 1001), 10])
def test_each_frame_is_the_one_on_screen_at_its_time(tmp_path, suffix, fps):
    clip = outcome(write_video(tmp_path / f"a.{suffix}", counting(24), fps))
    assert numbers(clip.frames) == [int(Fraction(i, 16) * fps) for i in range(9)]
    assert ("frames repeated" in clip.notes) == (fps < 16)


def test_a_variable_frame_rate_follows_the_time_stamps(tmp_path):
    times = [2000 + t for t in (0, 10, 20, 30, 200, 240, 260, 440, 450, 490, 600, 700)]
    path = write_video(tmp_path / "a.mkv", counting(12), milliseconds=times)
    assert numbers(outcome(path).frames) == [0, 3, 3, 3, 5, 6, 6, 6, 9]


@pytest.mark.parametrize(
    ("count", "reason"), [(8, "too short"), (9, ""), (45, ""), (46, "too long")]
)
@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_the_length_limits_are_exact(tmp_path, count, reason, suffix):
    clip = outcome(write_video(tmp_path / f"a.{suffix}", counting(count)))
    assert getattr(clip, "reason", "") == reason


@pytest.fixture(scope="module")
def unturned(tmp_path_factory):
    return outcome(write_video(tmp_path_factory.mktemp("plain") / "a.mp4", pattern())).frames


@pytest.mark.parametrize("turn", [(90,), (180,), (-90,), (0, True), (90, True), (90, False, True)])
def test_turns_and_mirrors_match_ffmpeg(tmp_path, has_ffmpeg, unturned, turn):
    path = write_video(tmp_path / "a.mp4", pattern(), turn=turn)
    frames = outcome(path).frames
    assert distance(frames, decoded_by_ffmpeg(path, 9, 32, 48)) < 3  # it turns the chroma's place
    assert distance(frames, unturned) > 20


def test_non_square_pixels_are_made_square(tmp_path, has_ffmpeg):
    narrow = write_video(tmp_path / "narrow.mp4", pattern(width=48))
    ffmpeg("-i", narrow, "-c", "copy", "-aspect", "2:1", tmp_path / "a.mp4")
    wide = outcome(write_video(tmp_path / "wide.mp4", pattern(width=96))).frames
    assert distance(outcome(tmp_path / "a.mp4").frames, wide) < 3
    assert distance(outcome(narrow).frames, wide) > 15


@pytest.mark.parametrize(
    ("matrix", "tag", "levels", "layout"),
    [
        ("bt601", "smpte170m", "tv", "yuv420p"),
        ("bt709", "bt709", "tv", "yuv420p"),
        ("bt709", "bt709", "pc", "yuv420p"),
        ("bt2020", "bt2020nc", "pc", "yuv422p10le"),
    ],
)
def test_colours_follow_the_files_matrix_and_range(
    tmp_path, has_ffmpeg, matrix, tag, levels, layout
):
    ffmpeg(
        *("-f", "lavfi", "-i", "color=0x28DC3C:48x32:r=16:d=1,format=rgb24", "-vf"),
        f"scale=out_color_matrix={matrix}:out_range={levels},format={layout}",
        *("-colorspace", tag, "-color_range", levels, "-qp", 0, tmp_path / "a.mp4"),
    )
    frames = outcome(tmp_path / "a.mp4").frames
    assert np.abs(frames - np.array([0x28, 0xDC, 0x3C])).max() <= 2


def test_an_edit_list_hides_frames_that_the_header_counts(tmp_path, has_ffmpeg):
    whole = write_video(tmp_path / "whole.mp4", counting(24))
    for name, start in (("a.mp4", 0.5), ("b.mp4", 1.125)):
        ffmpeg("-ss", start, "-i", whole, "-c", "copy", tmp_path / name)
    assert numbers(outcome(tmp_path / "a.mp4").frames) == list(range(8, 17))
    assert screen(str(tmp_path / "b.mp4"), SETTINGS).reason == "too short"


def test_the_size_may_change_within_a_file(tmp_path):
    halves = counting(5), counting(5, first=5, height=96, width=64)
    parts = (write_video(tmp_path / "part.h264", half).read_bytes() for half in halves)
    (tmp_path / "a.h264").write_bytes(b"".join(parts))
    assert numbers(outcome(tmp_path / "a.h264").frames) == list(range(9))


def test_sound_alone_is_no_video_even_with_cover_art(tmp_path, has_ffmpeg):
    sound, cover = ("-f", "lavfi", "-i", "sine=d=1"), ("-f", "lavfi", "-i", "color=s=16x16:d=0.04")
    ffmpeg(*sound, tmp_path / "a.mp4")
    ffmpeg(*sound, *cover, "-c:v", "png", "-disposition:v", "attached_pic", tmp_path / "b.mp4")
    assert [outcome(tmp_path / name).reason for name in ("a.mp4", "b.mp4")] == ["no video"] * 2


def noise(count):
    return list(np.random.default_rng(0).integers(0, 256, (count, 32, 48, 3), np.uint8))


@pytest.mark.parametrize(("suffix", "options"), [("mp4", None), ("mp4", FAST_START), ("mkv", None)])
@pytest.mark.parametrize("share", [0, 0.01, 0.15])
def test_a_file_cut_within_the_clip_is_broken(tmp_path, suffix, options, share):
    path = write_video(tmp_path / f"a.{suffix}", noise(40), options=options)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    assert outcome(path).reason == "broken"


@pytest.mark.parametrize("threads", [1, 4])
def test_a_file_cut_after_the_clip_is_usable(tmp_path, threads):
    path = write_video(tmp_path / "a.mp4", noise(40), options=FAST_START)
    whole, content = outcome(path).frames, path.read_bytes()
    path.write_bytes(content[: len(content) // 2])
    np.testing.assert_array_equal(decode(str(path), SETTINGS, threads).frames, whole)


@pytest.mark.parametrize("threads", [1, 4])
def test_a_frame_that_the_decoder_painted_over_is_broken(tmp_path, real_data, threads):
    content = (real_data / "video" / "bikes.mp4").read_bytes()
    (path := tmp_path / "a.mp4").write_bytes(content[:9000] + bytes(300) + content[9300:])
    assert decode(str(path), SETTINGS, threads) == ("broken", "damaged after 0.08 s")


def test_a_recording_may_start_between_key_frames(tmp_path, has_ffmpeg):
    whole, path = tmp_path / "whole.ts", tmp_path / "a.ts"
    open_groups = ("-c:v", "libx264", "-x264-params", "open-gop=1:keyint=12:scenecut=0:b-adapt=0")
    ffmpeg("-f", "lavfi", "-i", "testsrc2=96x64:r=25:d=2", *open_groups, whole)
    path.write_bytes(whole.read_bytes()[188 * 30 :])
    assert distance(outcome(path).frames, decoded_by_ffmpeg(path, 9, 32, 48)) < 0.5


@pytest.mark.parametrize("name", ["bigbuckbunny", "bikes", "pillow", "carphone_pristine"])
def test_real_clips_match_ffmpeg(real_data, has_ffmpeg, name):
    path, count = real_data / "video" / f"{name}.mp4", 61 if "carphone" in name else 77
    settings = VideoSettings(num_frames=count, max_height=120, max_width=208)
    frames, theirs = outcome(path, settings).frames, decoded_by_ffmpeg(path, count, 120, 208)
    assert distance(frames, theirs) < 0.5
    assert distance(frames[1:], theirs[:-1]) > 3  # a slip of one frame would show


def test_two_real_clips_are_outside_the_limits(real_data):
    files = (real_data / "video").glob("*.mp4")
    skips = {file.stem: screen(str(file), VideoSettings()) for file in files}
    assert {name: tuple(skip) for name, skip in skips.items() if skip} == {
        "bottle-detection": ("too long", "39.85 s; the limit is 24.06 s"),
        "carphone_pristine": ("too short", "4.00 s, which is 65 of 77 frames at 16 fps"),
    }
