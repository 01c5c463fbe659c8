"""How often a seeded set of ordinary tables is decoded rightly, by our use of chardet and by others."""

import collections
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import chardet
import numpy as np

from tfp_cpe.data.tables.decoding import ENCODINGS, likeliest_encoding

TABLES_OF_EACH_SIZE = 20
SIZES = (5, 40, 200)


@dataclass(frozen=True)
class Language:
    """The words of a language's tables, and the code page in which Windows saves them."""

    family: str
    encoding: str
    header: str
    words: str


LANGUAGES = (
    Language("Western", "cp1252", "Stadt Größe Preis", "Köln München Düsseldorf Berlin Nürnberg Gießen Zürich Bonn"),
    Language("Western", "cp1252", "ville durée prix", "Orléans Besançon Nîmes Paris Sète Créteil Angoulême Lyon"),
    Language("Western", "cp1252", "ciudad año precio", "Málaga Córdoba León Madrid Logroño Cádiz Almería Coruña"),
    Language("Western", "cp1252", "cidade área preço", "Belém Goiânia Maceió Recife Brasília Viçosa Ribeirão Évora"),
    Language("Western", "cp1252", "città quantità prezzo", "Forlì Cantù Roma Cefalù Milano Nardò Torino Paternò"),
    Language("Western", "cp1252", "stad längd pris", "Malmö Umeå Västerås Lund Örebro Gävle Åre Växjö"),
    Language("Western", "cp1252", "by størrelse pris", "København Århus Tromsø Bodø Ålesund Næstved Oslo Køge"),
    Language("Western", "cp1252", "item size price", "café £5 20°C don’t Zürich plain 5€ m² naïve other"),
    Language("Cyrillic", "cp1251", "город площадь цена", "Москва Казань Самара Пермь Омск Тверь Уфа Новосибирск"),
    Language("Cyrillic", "cp1251", "місто площа ціна", "Київ Львів Одеса Харків Дніпро Суми Рівне Полтава"),
    Language("Central", "cp1250", "miasto wielkość cena", "Łódź Kraków Gdańsk Poznań Wrocław Toruń Warszawa Białystok"),
    Language("Central", "cp1250", "město počet cena", "Plzeň Brno Třebíč Děčín Přerov Praha Ústí Kroměříž"),
    Language("Central", "cp1250", "város méret ár", "Győr Pécs Gödöllő Szeged Kőszeg Hódmezővásárhely Eger Fűzfő"),
    Language("Greek", "cp1253", "πόλη μέγεθος τιμή", "Αθήνα Θεσσαλονίκη Πάτρα Ηράκλειο Λάρισα Βόλος Χανιά Ρόδος"),
    Language("Turkish", "cp1254", "şehir büyüklük fiyat", "İstanbul İzmir Muğla Eskişehir Ankara Çorum Aydın Uşak"),
    Language("Baltic", "cp1257", "miestas dydis kaina", "Šiauliai Klaipėda Panevėžys Vilnius Kėdainiai Rīga Liepāja"),
    Language("Hebrew", "cp1255", "עיר גודל מחיר", "ירושלים חיפה אשדוד נתניה חולון רחובות אילת טבריה"),
    Language("Arabic", "cp1256", "مدينة حجم سعر", "القاهرة الرياض دبي بيروت عمان بغداد تونس جدة"),
    Language("Thai", "cp874", "เมือง ขนาด ราคา", "กรุงเทพ เชียงใหม่ ภูเก็ต ขอนแก่น พัทยา หาดใหญ่"),
    Language("Chinese", "gbk", "城市 面积 价格", "北京 上海 广州 深圳 成都 杭州 武汉 南京"),
    Language("Chinese", "big5", "城市 面積 價格", "台北 高雄 台中 台南 新竹 桃園 基隆 花蓮"),
    Language("Japanese", "cp932", "都市 面積 価格", "東京 大阪 名古屋 札幌 さいたま 福岡 京都 つくば"),
    Language("Korean", "cp949", "도시 면적 가격", "서울 부산 인천 대구 대전 광주 수원 울산"),
)
NOTES = "new used sold late paid open closed returned online store large small urgent checked pending damaged spare"
UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le")


@dataclass(frozen=True)
class Sample:
    """One table, and how it was saved."""

    family: str
    text: str
    encoding: str


def write_table(language: Language, rows: int, rng: np.random.Generator) -> str:
    """A table with two to six of the language's words. Its header may be English, and it may have IDs or notes."""
    header = language.header.split() if rng.random() < 0.5 else ["town", "size", "price"]
    words = rng.choice(language.words.split(), rng.integers(2, 7), replace=False)
    delimiter = str(rng.choice([",", ";"]))
    last_column = str(rng.choice(["count", "id", "note"]))
    lines = [delimiter.join([*header, last_column])]
    for _ in range(rows):
        last_cells = {
            "count": str(rng.integers(100)),
            "id": "".join(rng.choice(list("ABCDEFGHKLMXZ0123"), 6)),
            "note": " ".join(rng.choice(NOTES.split(), 2)),
        }
        cells = [rng.choice(words), f"{rng.normal():.2f}", str(rng.integers(10_000)), last_cells[last_column]]
        lines.append(delimiter.join(cells))
    return "\r\n".join(lines) + "\r\n"


def samples() -> Iterator[Sample]:
    """Each table in its code page, and in one form of Unicode."""
    rng = np.random.default_rng(0)
    for language, rows, _ in itertools.product(LANGUAGES, SIZES, range(TABLES_OF_EACH_SIZE)):
        text = write_table(language, rows, rng)
        yield Sample(language.family, text, language.encoding)
        yield Sample("Unicode", text, str(rng.choice(UNICODE)))


def is_read_rightly(sample: Sample, detect: Callable[[bytes], str]) -> bool:
    content = sample.text.encode(sample.encoding)
    return content.decode(detect(content), errors="replace") == sample.text


def first_choice(content: bytes, encodings: Sequence[str] | None) -> str:
    return chardet.detect(content, include_encodings=encodings)["encoding"] or "utf-8"


def main() -> None:
    choices = {
        "ours": likeliest_encoding,
        "a Western weight of 1": functools.partial(likeliest_encoding, western_weight=1),
        "a Western weight of 2": functools.partial(likeliest_encoding, western_weight=2),
        "a Western weight of 3": functools.partial(likeliest_encoding, western_weight=3),
        "chardet's first choice of our encodings": functools.partial(first_choice, encodings=ENCODINGS),
        "chardet's first choice of all": functools.partial(first_choice, encodings=None),
    }
    tables = list(samples())
    totals = collections.Counter(sample.family for sample in tables)
    for title, detect in choices.items():
        right = collections.Counter(sample.family for sample in tables if is_read_rightly(sample, detect))
        print(f"{title}: " + ", ".join(f"{family} {right[family]}/{total}" for family, total in totals.items()))


if __name__ == "__main__":
    main()
