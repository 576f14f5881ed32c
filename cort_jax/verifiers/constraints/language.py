"""Language detection that gives the same answer on every call and every machine."""

import functools
from pathlib import Path

from langdetect.detector_factory import PROFILES_DIRECTORY, DetectorFactory
from langdetect.lang_detect_exception import LangDetectException

_NAMES = """af Afrikaans, ar Arabic, bg Bulgarian, bn Bengali, ca Catalan, cs Czech, cy Welsh, da Danish,
de German, el Greek, en English, es Spanish, et Estonian, fa Persian, fi Finnish, fr French, gu Gujarati,
he Hebrew, hi Hindi, hr Croatian, hu Hungarian, id Indonesian, it Italian, ja Japanese, kn Kannada, ko Korean,
lt Lithuanian, lv Latvian, mk Macedonian, ml Malayalam, mr Marathi, ne Nepali, nl Dutch, no Norwegian,
pa Punjabi, pl Polish, pt Portuguese, ro Romanian, ru Russian, sk Slovak, sl Slovenian, so Somali,
sq Albanian, sv Swedish, sw Swahili, ta Tamil, te Telugu, th Thai, tl Tagalog, tr Turkish, uk Ukrainian,
ur Urdu, vi Vietnamese, zh-cn Simplified Chinese, zh-tw Traditional Chinese"""
LANGUAGES: dict[str, str] = dict(entry.split(maxsplit=1) for entry in _NAMES.split(","))


@functools.cache
def _factory() -> DetectorFactory:
    """Our own factory: langdetect's shared one is unseeded and loads profiles in directory order."""
    factory = DetectorFactory()
    factory.load_json_profile([Path(PROFILES_DIRECTORY, code).read_text("utf-8") for code in LANGUAGES])
    factory.set_seed(0)
    return factory


def detect(text: str) -> str | None:
    """The language's code, or None for text with nothing to detect, such as bare digits."""
    detector = _factory().create()
    detector.append(text)
    try:
        return detector.detect()
    except LangDetectException:
        return None


def is_written_in(text: str, language: str) -> bool:
    """As published, text with nothing to detect counts as every language."""
    return detect(text) in (language, None)
