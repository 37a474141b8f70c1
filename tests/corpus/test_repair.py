"""Cleaning keeps meaning. The cases are model-written."""

import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from papagan_training.corpus.language import load_language
from papagan_training.corpus.repair import Repairer, split
from tests.corpus.prose import clean, prose, rows_of, write_rows

repair = Repairer(load_language("tr"))
BEFORE = prose(0, 4)

REPAIRED = [
    (unicodedata.normalize("NFD", "öğrenci 한글"), "öğrenci 한글"),
    ("\ufeff bir\u00a0 \tiki\u200b\r\n\r\n\r\n  Üç\xadgen. \x00", "bir iki\n\nÜçgen."),
    ('<p class="a">Bir <b>söz</b></p><script>if (a<b) x()</script><!-- not -->son<br/>', "Bir söz\nson"),
    ("&Ccedil;ay &amp;amp; s&#252;t&nbsp;&lt;i&gt;var&lt;/i&gt;", "Çay & süt var"),
    ('Yarım kalan <a href="http://orn', "Yarım kalan"),
    ("<div>\n  <ul>\n    <li>\n      bir\n    </li>\n  </ul>\n</div>", "bir"),
    ("10<sup>6</sup> m<sup>3</sup> CO<sub>2</sub>", "10⁶ m³ CO₂"),
    (
        "## Başlık\n**Kalın** [bağ](http://a.b/c_(d)) ![r](r.png) `kod`\n---\n== Tarih ==",
        "Başlık\nKalın bağ kod\n\nTarih",
    ),
    ("# Giriş\n\n[b]Kalın[/b] [url=http://a.b]bağ[/url]", "Giriş\n\nKalın bağ"),
    ("çoooooook!!!!!! ㅋㅋㅋㅋㅋ 10000000원 ÇOOOOK Eveeeet, :))))", "çoook!!! ㅋㅋㅋ 10000000원 ÇOOOK Eveeet, :)))"),
    ("가타카나(, , )는", "가타카나는"),
    ("\x1b[32myeşil\x1b[0m ﬁyat", "yeşil fiyat"),
    # Code
    (
        "Şöyle:\n```py\n# yorum\nx  = '<b>&amp;</b>'\n\n\nf(**a**)\n```\nSon.",
        "Şöyle:\n# yorum\nx  = '<b>&amp;</b>'\n\n\nf(**a**)\nSon.",
    ),
    ("Kalın için `<b>söz</b>` ya da <code>&lt;em&gt;</code> yazın.", "Kalın için <b>söz</b> ya da <em> yazın."),
    ("<p>Örnek:</p><pre><code>if a &lt; b:\n    x()\n</code></pre>", "Örnek:\n\nif a < b:\n    x()"),
    ("Giriş.\n    Bu paragraf girintili başlar.\n\tBu da öyle.", "Giriş.\nBu paragraf girintili başlar.\nBu da öyle."),
    # Wikis
    (
        "Tarihçe (değiştir | kaynağı değiştir)\nSonra [değiştir] düğmesine basın.",
        "Tarihçe\nSonra [değiştir] düğmesine basın.",
    ),
    ("Tarihçe[değiştir | kaynağı değiştir]", "Tarihçe"),
    (
        "Coğrafya [düzenle]\nNüfusu azdır.[kaynak belirtilmeli] Eskidir.[1][23] Son.",
        "Coğrafya\nNüfusu azdır. Eskidir. Son.",
    ),
    ("'''Van''', [[1923]] [[Göl|gölü]]<ref name=\"a\">Kitap, s. 4</ref>[[Kategori:İller]]", "Van, 1923 gölü"),
    ("[[Dosya:a.jpg|küçükresim|[[Van]] kalesi]]{{Bilgi kutusu|ad=Van}}{{kaynakça}}__NOTOC__Van", "Van"),
    # Boilerplate after prose
    ("Kurul kararını açıkladı. Devamını oku »", "Kurul kararını açıkladı."),
    # Wrong encodings
    ("Işık yandı. Þehir uyudu. Doðum günüydü.", "Işık yandı. Şehir uyudu. Doğum günüydü."),
    ("Çocuklar bahçede çalışıyor.".encode().decode("mac-roman"), "Çocuklar bahçede çalışıyor."),
    ("Ä°zmir'de kapÄ± Ã§aldÄ±, â€œgelâ€\x9d dedi.", "İzmir'de kapı çaldı, “gel” dedi."),
    ("Işık yandı ve kapÄ± açıldı.", "Işık yandı ve kapı açıldı."),
    ("Ýstanbul'a gitti.", "İstanbul'a gitti."),
    ("Iþýk söndü, Doðan uyudu.", "Işık söndü, Doğan uyudu."),
    ("YAÐMUR BAÞLADI", "YAĞMUR BAŞLADI"),
    ("Ya&eth;mur ba&thorn;lad&yacute;.", "Yağmur başladı."),
    ("İzlandalı Guðmundur daðlara çıktı.", "İzlandalı Guðmundur dağlara çıktı."),
]
UNCHANGED = [
    *("a<b ve c>d", "<dosya> <ali@ornek.com>", "a.tr/?x=1&copy=2", "2**3 ve 4**5", "dizi[0](x)", "👩\u200d🔬 <|tel|>"),
    *("cp <source> hedef", "List<U> türü", "Satır atlatmak için <br> etiketi kullanılır.", "f[0](a.b) ve x[[i]]"),
    *("dizi[1] ve a[i] ile [1] Kaynak", "Merhaba {{ ad }} ve {{ad|upper}}", "Kart: 4111 **** **** 1111"),
    # Values with a run
    *("0x10FFFF", "#FFFFFF ve #ffffff", "GG.AA.YYYY", "gg.aa.yyyy ya da yyyyMMdd ya da ggaayyyy", "AAAA kaydı", "ffff"),
    *("fe80::ffff:1", "XXXX-XXXX 05xx xxxx", "MCCCCX", "GATTTTACA", "f(g(h(i(x))))", "drwx------", "★★★★ ⭐⭐⭐⭐⭐"),
    *("https://a.tr/zzzzb?q=AAAAB", "QUJD====", "aaaaa", "degisken_aaaaa", "Ad: ______"),
    # Prose that holds a boilerplate phrase
    "Romanın devamını okudum ve sonunu hiç beğenmedim.",
    "Çerez politikası değişti.",
    "Kurul çerez politikası için ceza verdi",
    "KURUL ÇEREZ POLİTİKASI İÇİN CEZA VERDİ",
    "Devamını oku, dedi annem.",
    "Kapakta “Tüm hakları saklıdır.” yazıyordu.",
    "2019 yılında çıkan kitabın tüm hakları saklıdır diye duydum.",
    "Misafirler getirdiğimiz çerezleri kabul etmedi.",
    "Yorum yapmak için giriş bölümünü okumak yetmez.",
    # Indentation
    "for ad in adlar:\n    if ad:\n        print(ad)\n\n    continue",
    'def f():\n\t"""Bir şey yapar."""\n\treturn "a  b"',
    "sunucu:\n  ad: web\n  portlar:\n    - 80",
    "int main() {\n  // Burada başlar.\n  return 0;\n}",
    "# kurulum\nimport os",
    "- meyve\n  - elma\n  - armut",
    "SELECT ad\n  FROM kisiler\n WHERE yas > 3",
    # Letters that only look mis-decoded
    *(
        "Þórður Guðjónsson gol attı.",
        "Golü Guðmundur kaydetti.",
        "Nový Bor kenti",
        "İzlandacada þ ve ð harfleri vardır.",
    ),
    *("SÃO PAULO ve Åland", "Şu gün howa örän gowy we ýaly ýagyş ýok", "Hâlâ “kâr” yok, dağ” dedi."),
]
BOILERPLATE = [
    *("© 2020 TÜM HAKLARI SAKLIDIR", "Copyright © 2024 Örnek Haber A.Ş. Tüm hakları saklıdır.", "Devamını oku..."),
    *("2021 ornek.com - Her hakkı saklıdır", "Gizlilik | Çerez Politikası | Bize ulaşın", "Çerezleri kabul et"),
    *("Yorum yapmak için giriş yapmalısınız.", "[Devamı için tıklayınız]", "Lütfen JavaScript’i etkinleştirin."),
]


@pytest.mark.parametrize(("text", "repaired"), REPAIRED)
def test_repair(text, repaired):
    assert repair(text) == repaired


@pytest.mark.parametrize("text", UNCHANGED)
def test_what_only_looks_like_a_fault_stays(text):
    assert repair(f"{BEFORE}\n{text}") == f"{BEFORE}\n{text}"


@pytest.mark.parametrize("line", BOILERPLATE)
def test_a_line_of_boilerplate_goes(line):
    assert repair(f"{BEFORE}\n{line}\nSon.") == f"{BEFORE}\nSon."


@pytest.mark.parametrize("joint", [" ", "\n"])
@pytest.mark.parametrize(
    "steps",
    [
        *([("utf-8", wrong)] for wrong in ("sloppy-windows-1252", "sloppy-windows-1254", "latin-1")),
        [("utf-8", "sloppy-windows-1252")] * 2,
        [("cp1254", "cp1252")],
        [("cp1254", "cp1252"), ("utf-8", "sloppy-windows-1252")],
    ],
)
def test_misdecoded_sentences_are_restored_among_sound_ones(steps, joint):
    for sentence in ["ŞİŞLİ'DE YAĞMUR yağdı.", *(prose(seed, 1) for seed in range(30))]:
        text = sentence
        for right, wrong in steps:
            text = text.encode(right).decode(wrong)
        assert repair(BEFORE + joint + text) == BEFORE + joint + sentence


def test_text_that_lost_its_letters_is_dropped(tmp_path):
    sentence = "Öğrenciler bahçede çalışırken yağmur başlayınca dağıldı."
    lost = [sentence.encode("cp1254").decode(errors="replace"), sentence.encode("cp1252", "replace").decode("cp1252")]
    sound = ["Geldin mi?evet, nasılsın?iyiyim.", "Bkz. a.php?id=3 ve b.php?ad=x adresleri."]
    texts = [f"{prose(seed)}\n{text}" for seed, text in enumerate(lost + sound)]
    clean(write_rows(tmp_path / "a.jsonl", texts), tmp_path / "out")
    assert [row["rule"] for row in rows_of(tmp_path / "out/dropped")] == ["misdecoded"] * 2
    assert [row["text"] for row in rows_of(tmp_path / "out/kept")] == texts[2:]


@given(
    st.lists(
        st.sampled_from(
            ["`", "```\n", "<code>", "</code>", "<!--", "-->", "&#0;", "\0", "1", "[", "](a/)", " ", "\n", "aaaa"]
        )
    )
)
def test_no_stand_in_for_code_is_left_behind(parts):
    assert "\0" not in repair("".join(parts))


@given(
    st.lists(st.sampled_from(["söz" * 9, "<|email|>", " ", ". ", "\n", "\n\n"]), max_size=300), st.integers(100, 400)
)
def test_splitting_loses_nothing_and_cuts_no_mask(parts, most):
    text = "".join(parts).strip()
    pieces = list(split(text, most))
    assert all(len(piece) <= most for piece in pieces)
    assert "".join("".join(pieces).split()) == "".join(text.split())
    assert sum(piece.count("<|email|>") for piece in pieces) == text.count("<|email|>")


@pytest.mark.parametrize("joint", [" ", "\n"])
def test_the_shared_cases(shared_data, tmp_path, joint):
    cases = list(map(json.loads, (shared_data.parent / "cases/clean.jsonl").read_bytes().splitlines()))
    texts = [prose(seed) + joint + case["text"] for seed, case in enumerate(cases)]
    clean(write_rows(tmp_path / "a.jsonl", texts), tmp_path / "out")
    for case, row in zip(cases, rows_of(tmp_path / "out/kept"), strict=True):
        assert case["keep"] in row["text"] if "keep" in case else case["lose"] not in row["text"]
