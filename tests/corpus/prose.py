"""Made-up Turkish and Korean prose, different for every seed, and helpers for running `clean` on it."""

import gzip
import json
import random

from papagan_training.corpus.run import clean_corpus
from papagan_training.corpus.settings import CleanSettings

PARTS = {
    "tr": [
        "Dün sabah|Geçen hafta|Bu yaz|Akşama doğru|Yıllar sonra|İlk kez|Bayramdan önce|Her gün|Öğleden sonra|Kışın",
        "genç öğretmen|yaşlı balıkçı|komşumuz|küçük kız|belediye başkanı|annem|bir gazeteci|mühendis|doktor|şoför",
        "İzmir'de|köyde|okulda|limanda|çarşıda|kütüphanede|bahçede|ırmak kıyısında|istasyonda|müzede",
        "arkadaşlarıyla|sessizce|büyük bir özenle|çocuklar için|yeniden|hiç durmadan|sevinçle|tek başına|aceleyle",
        "eski mektupları|yeni haritayı|uzun raporu|fotoğrafları|şiirleri|planları|defterini|ışıkları|kitapları",
        "inceledi.|okudu ve sakladı.|düzenledi.|herkese gösterdi.|topladı.|anlattı.|hazırlıyordu.|aradı.|getirmişti.",
    ],
    "ko": [
        "어제 아침에|지난주에는|올해 여름에|저녁 무렵에|오랜만에|처음으로|명절 전에|주말마다",
        "젊은 선생님이|나이 든 어부가|우리 이웃은|어린 학생이|시장님은|어머니께서|한 기자가|연구원은",
        "서울에서|마을에서|학교에서|항구에서|도서관에서|정원에서|기차역에서|박물관에서",
        "친구들과 함께|조용히|정성을 다해|아이들을 위해|다시 한번|쉬지 않고|기쁜 마음으로|혼자서",
        "오래된 편지를|새로운 지도를|긴 보고서를|사진들을|여러 시를|계획서를|일기장을|책들을",
        "살펴보았다.|읽고 보관했다.|정리했다.|모두에게 보여주었다.|모았다.|설명했다.|준비하고 있었다.|찾았다.",
    ],
}


def prose(seed, sentences=12, lang="tr"):
    generator = random.Random(seed)
    parts = [part.split("|") for part in PARTS[lang]]
    made = [" ".join(map(generator.choice, parts)) for _ in range(sentences)]
    return "\n\n".join(" ".join(made[start : start + 4]) for start in range(0, sentences, 4))


def write_rows(path, rows):
    rows = ({"text": row} if isinstance(row, str) else row for row in rows)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def clean(source, out, **settings):
    return clean_corpus(CleanSettings(**{"inputs": [str(source)], "workers": 1, **settings}), out)


def rows_of(folder):
    return [
        json.loads(line)
        for path in sorted(folder.iterdir())
        for line in gzip.decompress(path.read_bytes()).splitlines()
    ]


def contents(out):
    return {str(path.relative_to(out)): path.read_bytes() for path in out.rglob("*") if path.is_file()}
