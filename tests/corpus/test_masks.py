from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from papagan_training.corpus.fields import Fields
from papagan_training.corpus.language import load_language
from papagan_training.corpus.masks import Masker

MASKERS = {lang: Masker(load_language(lang)) for lang in ("tr", "ko")}
FIELDS = Fields(load_language("tr"))

# Each identifier is between ‹ and ›.
IN_BOTH = {
    "tel": [
        *("‹0532;123;45;67›", "‹0532'123'45'67›", "‹0532^123^45^67›", "‹0532**123**45**67›"),
        *(
            "musteri_‹0532_123_45_67›.pdf",
            "‹0532*123*45*67›",
            "‹0532 * 123 * 45 * 67›",
            "‹0532|123|45|67›",
            "‹0532·123·45·67›",
        ),
        *("‹0532,123,45,67›", "‹0532:123:45:67›", "‹0532~123~4567›", "‹0532x123x45x67›", "‹0532--123--45--67›"),
        *("‹+90_532_123_45_67›", "‹0 5 3 2 1 2 3 4 5 6 7›", "‹O532 123 45 67›", "‹0212_345_67_89›", "‹010_1234_5678›"),
        *("‹0532/123/45/67›", "‹0532\\123\\45\\67›", "‹0532+123+45+67›", "wa.me/‹905321234567›", "‹0532\t123\t45\t67›"),
        "‹sıfır beş yüz otuz iki yüz yirmi üç kırk beş altmış yedi› numarası",
        *("‹0532 123 45 67›", "‹05321234567›", "‹0 (532) 123 45 67›", "‹(0212) 345 67 89›", "‹+90 (0532) 123 45 67›"),
        *("‹0532.123.45.67›", "‹0532-123-45-67›'den", "‹0532 123 45 67›den", "Tel‹05321234567›", "‹+905321234567›"),
        *("‹0532 123 45 67› ‹0533 765 43 21›", "‹05321234567›-‹05337654321›", "‹05321234567›,‹05337654321›"),
        *("‹0090 532 123 45 67›", "‹905321234567›", "‹0850 222 0 333›", "‹0532 123\n45 67›", "‹0532–123–45–67›"),
        *(
            "‹０５３２ １２３ ４５ ６７›",
            "(‹0532 123 45 67›)",
            "‹0212/345 67 89›",
            "‹+90 (0) 532 1234567›",
            "‹0532 1234 567›",
        ),
        *("‹010-1234-5678›로", "전화는‹01012345678›입니다", "‹02-123-4567›", "‹(031) 123-4567›", "‹02)1234-5678›"),
        *("‹+82 10-1234-5678›", "‹010.1234.5678›", "‹010 1234 5678›", "고객센터 ‹1588-1234›", "‹+49 30 12345678›"),
        *("Tel: ‹345 67 89›", "‹0532 123 45 67› 7/24", "no 12 ‹0532 123 45 67›", "‹(0212) 345 67 890533 765 43 21›"),
    ],
    "rrn": [
        *("Pasaport No:‹U 123 456 78›", "pasaport no'su ‹U12345678›", "Pasaport: ‹C01X00T47›"),
        *(
            "Pasaport no: ‹U12345678› olarak",
            "pasaport numaram ‹U 12345678›",
            "PASAPORT NO ‹S01234567›",
            "Passport No. ‹533380006›",
        ),
        *(
            "‹U12345678› numaralı pasaportu",
            "Ehliyet no: ‹123456›",
            "Kimlik seri no: ‹A12B34567›",
            "여권번호: ‹M12345678›",
        ),
        *("SGK sicil no: ‹123456789›", "dosya_‹100_000_001_46›"),
        *("‹10000000146›", "TC:‹10000000146›'dır", "‹100 000 001 46›", "T.C. KİMLİK NO: ‹12345678901›"),
        *("‹900101-1234567›이다", "‹9001011234567›", "‹201001 - 4999999›", "‹900101-1******›"),
    ],
    "acc": [
        *(
            "IBAN: ‹TR33 OOO6 1005 1978 6457 8413 26› olarak",
            "Kartın arkasındaki üç haneli kod ‹482›",
            "şifre->‹Kedi2031›",
        ),
        "IBAN No (Ziraat Bankası Kadıköy Şubesi): ‹TR33 0006 1005 1978 6457 8413 27›",
        *(
            "ad: ali, şifre: ‹qwerty›, giriş yapın",
            "Yeni şifreniz şudur: ‹Kedi2031›",
            "Şifre: ‹Ab1,cd2›",
            "pass: ‹Kedi'2031›",
        ),
        *(
            "IBAN: ‹TR33 0006 1005 1978 6457 8413 27› hesabına",
            "iban numaram ‹TR33 0006 1005 1978 6457 841›",
            "İBAN ‹DE89 3704 0044 0532 0130 01›",
        ),
        *("‹TR330006100519786457841327› nolu hesaba", "Kart no: ‹4111 1111 1111 1112›", "‹4111_1111_1111_1111›"),
        *(
            "CVV: ‹482› ve şifre: ‹Kedi!2031› yazılıydı",
            "cvc2 kodu ‹1234›",
            "Güvenlik kodu (CVV): ‹482›",
            "PIN kodum ‹1907›",
        ),
        *(
            "Doğrulama kodunuz: ‹483920›",
            "Kartın son kullanma tarihi ‹12/27›",
            "ŞİFRE: ‹abc12345›.",
            "şifrem ‹Kedi2031› idi",
        ),
        *(
            "Parolası: ‹kedicik›",
            'parola: "‹mavi kedi›"',
            "Wi-Fi şifresi ‹12345678›",
            "sifre=‹gizli_soz›",
            "şifreniz ‹MaviKedi›'dir",
        ),
        *('"password": "‹hunter›"', "DB_PASSWORD=‹s3cret›", "Anne kızlık soyadı: ‹Yılmaz›.", "비밀번호: ‹abcd1234›"),
        *(
            "postgres://ali:‹gizli›@db.ornek.com/veri",
            "‹sk-" + "a1B2" * 8 + "›",
            "Şifre:\n‹Kedi!2031›",
            "API anahtarı: ‹9f8e7d6c5b4a›",
        ),
        *(
            "‹TR33 0006 1005 1978 6457 8413 26›",
            "IBAN‹TR330006100519786457841326›ya",
            "‹tr33 0006 1005 1978 6457 8413 26›",
        ),
        *(
            "‹TR 33 00061 0 0519786457841326›",
            "‹33 0006 1005 1978 6457 8413 26›",
            "‹DE89 3704 0044 0532 0130 00› 50 EUR",
        ),
        *("‹GB29 NWBK 6016 1331 9268 19›", "‹BE68 5390 0754 7034› BIC", "‹4111 1111 1111 1111› 12/27"),
        *("‹5500-0000-0000-0004›으로", "‹4111111111111111›", "‹3782 822463 10005›"),
    ],
    "email": [
        *("‹ali.veli+x@ornek.com.tr›'ye", "‹ALI@ORNEK.COM›.", "메일은‹kim@example.co.kr›로", "‹şule@örnek.org›"),
        *("‹ali [at] ornek [nokta] com›", "?to=‹ali%40ornek.com›&a=1", "<‹ali@ornek.com›>", "‹ali @ ornek.com›"),
        "‹ad.ikinciad.soyad.ogrenci.isleri@posta.muhendislik.fakultesi.ornek.edu.tr›",
    ],
}
IN_ONE = [
    *(
        ("tr", "tel", text)
        for text in [
            "‹532_123_45_67›",
            "‹532 123 4567›",
            "‹212 345 6789›",
            "‹532 123 45 67› ‹533 765 43 21›",
            "‹532 123 45 67›",
            "‹5321234567›",
            "‹(212) 345 67 89›",
            "‹444 0 333›",
        ]
    ),
    ("tr", "tel", "no 12 ‹532 123 4567› ‹533 765 4321›"),
    ("tr", "rrn", "Vergi no: ‹4540536920›"),
    ("tr", "acc", "hesap numarası ‹1234-5678901›"),
    *(
        ("ko", "acc", f"‹{number}›으로")
        # IBK, KB, Hana, NH, Woori, BNK, Kakao, Shinhan, Citi, DGB, K Bank, SC; then without hyphens.
        for number in [
            "123-456789-01-012",
            "123456-01-123456",
            "123-456789-01234",
            "302-1234-5678-91",
            "1002-123-456789",
            "101-2034-5678-09",
            "3333-01-1234567",
            "110-123-456789",
            "123-45678-901-2",
            "508-10-123456-7",
            "100-123-456789",
            "123-45-678901",
            "110123456789",
            "12345678901234",
        ]
    ),
    ("ko", "acc", "신한 ‹110 123 456789›"),
]
LEFT_ALONE = [
    *("232 450 1200 ton", "font@2x.woff", "A@B.transpose()", "Şifre: zorunlu.", "Da Vinci Şifresi (2006)"),
    *("Başarının şifresi: çalışmak.", "Hesap bakiyesi 12345678901234567890", "Karttaki limit 1000 2000 3000 4000"),
    *(
        "256 512 1024 2048",
        "256 512 1024",
        "550 600 6500",
        "128 212 345 6789 77",
        "4096 8192 2048 1024",
        "2500 3000 3500 4000",
    ),
    *(
        "git@ornek.com.tr:ekip/proje.git",
        "ssh -p 22 ali@sunucu.ornek.com",
        "ssh://git@ornek.com/a",
        "ali@ornek.com:/var/www",
    ),
    *(
        "getty@tty1.service",
        "paket@1.2.3",
        "1920x1080x24",
        "1_000_000_000",
        "Sipariş no: 5321234567",
        "zaman damgası 1612121234567",
    ),
    *("a3f05321234567bc9d8e7f6a5b4c3d2e", "550e8400-e29b-41d4-a716-446655440000", "0x05321234567", "12:30:45 10:20:30"),
    *(
        "Şifre: en az sekiz karakter olmalı",
        "şifre 8 karakter",
        "şifreleme AES256 ile",
        "parola SHA-256 ile",
        "Şifre: Hesaba girerken sorulur",
    ),
    *(
        "şifresi 1941 yılında çözüldü",
        "password = getpass()",
        "CVV 3 hanelidir",
        "pasaport 2024 yılında",
        "Pasaport harcı 150000 TL",
    ),
    *("Şifremi unuttum", "şifre değiştirme", "Posta kodu 34000", 'Parola "Vatan" idi', "spin 1000"),
    *("2023-06-04", "04.06.2023 14:30", "05.03.2021 12 45", "2023-06-04 12:30:45", "20230604123000", "1592-1598"),
    *("2018 2019 2020 2021", "2019-2020-2021", "1999, 2004, 2009 ve 2014", "2.125.000.000 TL", "5.321.234.567 lira"),
    *("5321234567 TL", "10000000146 TL", "100000000000원", "12345678901원을", "1 250 000 000", "532.123.456,78"),
    *("ISBN 978-605-123-456-7", "9786051234567", "978-89-12345-67-8", "ISBN 0532123456", "ISBN 975-470-711-4"),
    *(
        "5237 sayılı Kanun",
        "5237, 5271 ve 5275 sayılı",
        "E. 2019/12345 K. 2020/6789",
        "법률 제12345호",
        "192.168.100.200",
    ),
    *("3,14159265358", "0.5321234567", "4111 1111 1111 1112", "TR34 0006 1005 1978 6457 8413 26", "+1.250.000.000"),
    *("3600\n3000\n2200\n1600", "480764.063\n4424271.790", "@kullanici", "logo@2x.png", "90 212 345 678 kişi"),
    *("444 000 000", "국민은 2023-06-04", "기업 매출 123 456 789 012"),
]


@pytest.mark.parametrize(
    ("lang", "kind", "marked"),
    [*((lang, kind, text) for lang in MASKERS for kind, texts in IN_BOTH.items() for text in texts), *IN_ONE],
)
def test_identifiers_as_people_type_them(lang, kind, marked):
    pieces = marked.replace("›", "‹").split("‹")
    assert MASKERS[lang](f"Bkz {''.join(pieces)}") == "Bkz " + f"<|{kind}|>".join(pieces[::2])


@pytest.mark.parametrize("lang", MASKERS)
@pytest.mark.parametrize("text", LEFT_ALONE)
def test_other_numbers_are_left_alone(lang, text):
    assert MASKERS[lang](f"Bkz {text} vb.") == f"Bkz {text} vb."


def test_korean_bank_patterns_are_for_korean_only():
    text = "110-123-456789 ve 12345678901 ve 4540536920"
    assert MASKERS["tr"](text) == text


@given(
    st.integers(10**8, 10**9 - 1), st.text("abçİ가 .\n", max_size=300), st.sampled_from(["'dır", "dir", "입니다", "."])
)
def test_any_valid_tckn_is_masked_wherever_it_stands(number, before, suffix):
    digits = [int(digit) for digit in str(number)]
    digits.append((7 * sum(digits[::2]) + 9 * sum(digits[1::2])) % 10)
    tckn = "".join(map(str, [*digits, sum(digits) % 10]))
    assert MASKERS["tr"](f"{before}{tckn}{suffix}") == f"{before}<|rrn|>{suffix}"


def test_fields_are_masked_at_any_depth():
    value = {"a@b.com": [{"tc": 10000000146, "tel": 5321234567.0}], "yıl": 2020, "oran": float("nan"), "ham": b"x"}
    masked = {"<|email|>": [{"tc": "<|rrn|>", "tel": "<|tel|>"}], "yıl": 2020, "oran": None, "ham": None}
    assert FIELDS.mask(value) == masked


def test_named_contacts_or_kinds_can_stay():
    text = "+90 (850) 222 03 33, Destek@Firma.com, 0532 123 45 67, ali@ornek.com"
    mask = Masker(load_language("tr"), keep=["0850 222 0 333", "destek@firma.com"])
    assert mask(text) == "+90 (850) 222 03 33, Destek@Firma.com, <|tel|>, <|email|>"
    assert mask.counts == Counter(tel=1, email=1)
    assert (
        Masker(load_language("tr"), keep=["tel"])(text) == "+90 (850) 222 03 33, <|email|>, 0532 123 45 67, <|email|>"
    )


def test_a_fields_name_labels_it_and_markup_hides_nothing():
    private = {
        "hesap_no": "1234-5678901",
        "Tel": [3456789],
        "a": "ali&#64;ornek.com",
        "b": "<b>0532</b> 123\u200b45 67",
    }
    assert list(FIELDS.mask(private).values()) == ["<|acc|>", ["<|tel|>"], "<|email|>", "<|tel|>"]
    assert FIELDS.mask('<a href="mailto:ali@ornek.com">Yaz</a>') == '<a href="mailto:<|email|>">Yaz</a>'
    harmless = {"id": "1234-5678901", "boyut": 3456789, "başlık": "<b>Çay</b> &#38; süt"}
    assert FIELDS.mask(harmless) == harmless
