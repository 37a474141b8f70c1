# Numbers that are masked whatever the language, since dropped/ holds foreign text too.
# Rules run in order: `first`, the language's own `numbers`, `last`. What one rule takes, no later rule sees.
#
#   mask           tel, rrn or acc; null takes a number that is to be left alone
#   pattern        never matches inside a longer run of digits; sees full-width digits as ASCII, and odd separators as -
#   check          the checksum that the match must pass
#   digits         the least and most digits in the match
#   after          must be found in the 100 characters before the match, in lower case
#   before         must be found at the start of the 100 characters after it
#   unless_amount  not if `amount` follows
amount: '(?i) ?(?:(?:tl|try|ytl|usd|eur|krw)(?![a-zçğıöşü])|lira|türk lira|dolar|avro|euro|sayılı|adet|bayt|byte|metre|ton\b|k[gm]\b|kilo|litre|gram|piksel|saniye|milisaniye|[₺$€£₩%]|원(?![가-힣])|원[을이은의에으입과도]|달러|만 ?원|명(?!의))'

first:
  # IBANs: Turkish ones in any grouping, others bare or in fours.
  - {mask: acc, check: iban, pattern: '(?i)TR[ :-]{0,2}\d(?:[\s.-]{0,2}\d){7}(?:[\s.-]{0,2}[\dA-Z]){16}'}
  - {mask: acc, check: iban, pattern: '[A-Z]{2}\d\d(?:[\s-]?[A-Z\d]{4}){2,7}(?:[\s-]?[A-Z\d]{1,3})?'}
  - {mask: acc, check: iban, pattern: '[a-z]{2}\d\d(?:[\s-]?[a-z]{4})?(?:[\s-]?\d){10,28}'}
  - {mask: acc, check: iban, pattern: '\d\d(?:[\s-]?\d{4}){5}[\s-]?\d\d'}
  # A mistyped IBAN or card is still someone's, so a label stands in for the checksum.
  - mask: acc
    after: '[iı]ban\D{0,80}$|(?:hesa[bp]\w* (?:no|numara|bilgi)|havale|eft\b)\D{0,30}$|hesa[bp]\w*\W{1,3}$'
    pattern: &iban '(?i)TR[ :-]{0,2}\d(?:[ .-]{0,2}(?:\d|(?-i:[OIl])(?=[OIl]{0,3} ?\d))){15,27}|(?<![a-z])[a-z]{2}\d\d(?:[ -]?[a-z]{4})?(?:[ -]?\d){10,28}|\d(?:[ -]?\d){19,25}'
  - {mask: acc, before: '\W{1,3}(?:(?:no|numara|nolu)\S* )?(?:[iı]ban|hesa[bp])', pattern: *iban}
  - {mask: acc, after: '(?:kart|card|카드)[^\d]{0,25}$', unless_amount: true, pattern: &card '[2-69]\d{3}(?:[ .-]?\d{4}){2}[ .-]?\d{3,4}'}
  - {mask: acc, before: '\W{1,3}(?:no|numara)\S* (?:\w+ )?kart', pattern: *card}
  - {mask: null, pattern: 'TR ?\d(?: ?\d){23}'}
  # ISBNs, decimals and runs of years.
  - {mask: null, pattern: '97[89](?:[ -]?\d){10}'}
  - {mask: null, after: 'ısbn(?:-1[03])?\W{0,3}$|isbn\W{0,3}$', pattern: '\d(?:[ -]?\d){8,9}'}
  - {mask: null, pattern: '(?<![.,])\d{1,3}[.,](?!0\d{10}(?!\d))\d{9,}(?<!\d[.,]\d{11})'}
  - {mask: null, pattern: '(?<!\d-)(?:1[5-9]|20)\d\d(?:[ -](?:1[5-9]|20)\d\d){2,}'}
  # Hashes, UUIDs, and numbers that are called something other than a person's.
  - {mask: null, pattern: '(?i)\b(?:0x[\da-f]+|(?=\d{0,20}[a-f]\d{0,20}[a-f])[\da-f]{20,128}|[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12})\b'}
  - mask: null
    after: '(?:(?:sipariş|fatura|ürün|stok|seri|takip|işlem|ihale|patent|karar|esas) (?:no|numarası|kodu)|barkod\w*(?: no| numarası)?|zaman damgası|t[iı]mestamp|do[iı]|sürüm\w*|주문 ?번호)\W{1,3}$'
    pattern: '[1-9][\d.-]{5,30}\d'
  # Payment cards.
  - {mask: acc, check: luhn, unless_amount: true, pattern: '(?<!\d[.,])(?:[3-69]\d|2[2-7])\d\d(?:(?: ?[-.] ?|\s{0,2})\d{4}){3}'}
  - {mask: acc, check: luhn, unless_amount: true, pattern: '3\d{3}[\s-]?\d{6}[\s-]?\d{4,5}'}
  # Milliseconds since 1970, where a child born in those years would have a 3 or a 4.
  - {mask: null, pattern: '1[3-9]\d{4}[0-25-9]\d{6}'}
  # Korean resident numbers have had no check digit since October 2020.
  - {mask: rrn, unless_amount: true, pattern: '\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])(?: ?- ?\d|\s?[1-8])(?:\d{6}|\*{3,6})'}
  - {mask: rrn, after: '주민|외국인 ?등록', pattern: '\d{6} ?-? ?\d{7}'}
  # Turkish phones that only markup kept apart.
  - {mask: tel, pattern: '(?:\(?0 ?\(?[2-58]\d\d\)?[ .-]?\d{3}[ .-]?\d\d[ .-]?\d\d){2,10}'}
  # Turkish phones with 0 or the country code.
  - mask: tel
    unless_amount: true
    pattern: '(?:(?:\(\+? ?90\)|(?:\+ ?|00 ?)90|(?<!\d[ .,])90(?![.,]))[\s.-]{0,2}(?:\(0\) ?)?(?:0 ?)?|(?<!\d[.,])0[ .-]?|(?=\(0)|(?<=\d\d,)0)(?:\( ?(?:0 ?)?(?:[2-5]\d\d|8[058][08]|900) ?\)|[2-5]\d\d|8[058][08]|900)(?:(?: ?[-./] ?|\s{0,2})\d){7}'
  - {mask: tel, pattern: '\((?:\+90|0) ?[2-58]\d\d\)(?:(?: ?[-./] ?|\s{0,2})\d){7}'}
  - {mask: tel, unless_amount: true, pattern: '(?<!\d[.,])(?:\+90|0)(?: ?[^\w\s] ?| )?(?:[2-5]\d\d|850)( ?(?:[^\w\s]|_){1,3} ?)(?:\d{3}\1\d\d\1\d\d|\d{3}\1\d{4})'}
  - {mask: tel, pattern: '(?<!\d[ .-])0([ .-])5(?:\1\d){9}(?![ .-]\d)'}
  # Korean phones.
  - mask: tel
    pattern: '(?:\(?(?:\+ ?|00)82\)?[\s.-]?(?:\(0\) ?|0)?|82-|\(0(?=\d{1,3}\))|(?<!\d[.-])0|(?<=\d{4}-)0)(?:1[016-9]|2|[3-6][1-5]|[78]0|50\d)\)?(?: ?[-.] ?|\s?)\d{3,4}(?: ?[-.] ?|\s?)\d{4}(?!-\d{1,3}(?!\d))'
  # Turkish identity numbers.
  - {mask: rrn, check: tckn, unless_amount: true, pattern: '[1-9]\d{10}'}
  - {mask: rrn, check: tckn, unless_amount: true, pattern: '(?<!\d[.,])[1-9]\d\d([\s.-])\d{3}\1(?:\d{3}\1\d\d|\d\d\1\d{3})'}
  - {mask: rrn, after: '(?:\bt\.? ?c\b|tckn|k[iı]ml[iı]k)\D{0,25}$', unless_amount: true, pattern: '[1-9](?:[ -]?\d){10}'}

last:
  # Any other phone with a country code, or any number that is called a phone.
  - {mask: tel, digits: [10, 15], unless_amount: true, pattern: '\+[1-9]\d{0,2}(?![.,]\d{3}[.,]\d{3}[.,]\d{3})(?:[ .-]?\(\d{1,4}\))?(?:[ .-]?\d){6,12}(?![.,]\d)'}
  - mask: tel
    after: '(?:\b(?:tel|telefon\w*|gsm|cep|fa(?:ks|x)|whatsapp|phone)(?: no| numara\w*)?|전화(?:번호)?[는은]?|연락처[는은]?|팩스|고객 ?센터|콜 ?센터|☎)\W{0,4}$'
    unless_amount: true
    pattern: '(?!(?:1[89]|20)\d\d[ -](?:\d\d-\d\d|(?:1[89]|20)\d\d)(?!\d))(?:\(\d{3,4}\)|\d{3})(?:[ -]?\d){4,8}'

# These are known by a label or a prefix, not by their digits.
#
#   clues    the rule runs only on a text that has one of these, in small letters, capitals or capitalised
#   reach    how many characters after a clue it looks at
#   pattern  its last group that took part is masked, or with no group all of it
secrets:
  # Passports, driving licences, identity cards' serial numbers and social security numbers.
  - mask: rrn
    clues: [pasaport, passport, ehliyet, sürücü belge, seri, sgk, ssk, sigorta sicil, 여권, 운전면허]
    pattern: '(?ix)
      (?:pasaport|passport|ehliyet|sürücü\ belge|k[iı]ml[iı]k\w*(?:\ kart\w*)?\ seri|cüzdan\w*\ seri|(?:sgk|ssk)(?=\ (?:no|num|sicil))|sigorta\ sicil|여권|운전면허)
      \w{0,10}+ (?:[\ _](?:seri|sicil|belge|ve|no|numara|number|번호)\w{0,6}+(?:\.|[''’]\w{1,4})?){0,3} [\s:=#"''(.-]{1,5}
      ((?:tr-?)?[a-z]{1,2}[\ -]?\d(?:\ ?\d){4,8}|[a-z]\d\d[\ -]?[a-z][\ -]?[a-z\d]{5,6}|\d{6,13}|\d\d-\d\d-\d{6}-\d\d)(?!\d|\ ?(?:tl|lira|adet|kişi|₺))
      | \b([a-z]{1,2}\ ?\d{6,9}|\d{6,9})\ (?:seri\ )?(?:no|numara)\S{0,5}\ (?:pasaport|ehliyet|sürücü\ belge)'
  # A card's code and date, PINs and one-time codes.
  - mask: acc
    clues: [cvv, cvc, ccv, cv2, ' kod', güvenlik, pin, puk, otp, 인증]
    pattern: '(?ix)
      (?:\b(?:cvv|cvc|ccv|cv2)2?|\b(?:güvenl[iı]k|doğrulama|onay|sms|akt[iı]vasyon|arkas\w+(?:\ \w+\ hanel[iı])?)\ kod|güvenl[iı]k\ numara|\b(?:p[iı]n|puk|otp)(?=\W|[iı]m\b)|인증\ ?번호)
      [^\W\d]{0,5}+ (?:[''’]\w{1,4})? \)? (?:\ (?:kod|no|numara)\w{0,5}+)? (?:\ (?:ise|da|de|is))? [\ :="''(-]{1,4}
      (\d{3,8})(?!\d|[.,]\d|\ ?(?:hane|basamak|rakam|saniye|yıl|tl\b))'
  - mask: acc
    clues: [kart, cvv, cvc]
    pattern: '(?i)(?:kart|cvv|cvc)[^\n]{0,60}?(?:son kullanma(?: tar[iı]h[iı])?|\bskt|\bs\.k\.t\.?)[ :]{1,3}([01]\d ?/ ?(?:20)?\d\d)(?![\d/])'
  # Passwords: whatever is quoted after the label, any word with a digit or a sign in it, and after a colon any last word.
  - mask: acc
    clues: [şifre, sifre, parola, pass, pwd, kızlık soyad, key, anahtar, secret, token, 비밀번호, 비번]
    pattern: '(?ix)
      (?:[şs][iı]fre(?:m|n|s[iı]|m[iı]z|n[iı]z)?(?:y?[iı]|n[iı])? | parola(?:m|n|sı|mız|nız)?(?:y?ı|nı)? | (?<![a-z])(?:password|(?:pass|passwd|pwd)(?=\W?\ ?[:=]))
        | kızlık\ soyadım? | ap[iı][\ _-]?(?:key|anahtarı\w{0,3}) | secret(?:_key)? | (?:access|auth|api)_token | gizli\ anahtar | 비밀번호는? | 비번은?)
      (?![^\W\d]) ["'']? (?:\ (?:ise|da|de|is|olarak|şudur|şöyle|şu))?
      (?: (?:\ ?[:=]\ ?|\ (?=\S{0,64}[\d!@#$%&*])) ["“''‘]([^"”''’\s]{3,64}(?:\ [^"”''’\s]{1,20}){0,2})["”''’]
        | (?:\ ?(?:[-=]>|[:=;→])\s{0,2}|\ (?:[-–]\ |\((?=[a-z]))?)
          (?!https?:|[</(\[]|(?-i:[A-Z]+_[A-Z_]+\b)|\$\{|\*{3}|\d{1,3}(?:\W|$)|\d+[-\ ]?(?:bit|hane|karakter|yıl|tl\b)|(?:19|20)\d\d[''’\ ](?!olarak|idi)|(?:sha|md|aes|rsa|rot|wpa|utf|base)-?\d|[\w.]+[(\[])
          ((?=[^\s,;]{0,64}?(?:\d|[@#$%&*+_]|[!?.-]\w|(?-i:[a-z][A-Z])))(?:[^\s,;''’"”)]|[,;''’](?=\w{0,8}\d)){4,200}(?<![.:]))
        | \ ?[:=]\ ?(?!zorunlu|gerek|belirtil|yoktur|required|string|null|none|true|false)
          ([^\W\d]{4,64}+)(?<!mak|mek)(?=!?\s*$|[.,;&\n]|\ (?:olarak|idi|yazılı|ile\ gir)))'
  - {mask: acc, clues: ['://'], pattern: '://[^\s/:@]{1,64}:([^\s/@]{3,64})@'}
  # Keys with a known prefix, and private keys.
  - mask: acc
    clues: ['sk-', 'ghp_', 'github_pat_', 'hf_', 'xox', 'AKIA', 'AIza', 'Bearer ', 'PRIVATE KEY']
    reach: 8200
    pattern: '(?x)
      Bearer\ ((?=[\w.~+/-]{0,30}\d)[\w.~+/-]{20,2000}=*)
      | \b(?:sk-|ghp_|github_pat_|hf_|xox[abp]-|AIza)(?=[\w-]{0,40}[A-Z\d])[\w-]{24,200} | \bAKIA[A-Z\d]{16}\b
      | -----BEGIN\ [A-Z\ ]{0,12}PRIVATE\ KEY-----[A-Za-z\d+/=\s]{40,8000}+(?:-----END\ [A-Z\ ]{0,12}PRIVATE\ KEY-----)?'
  # A mobile phone spelt out.
  - mask: tel
    clues: [sıfır beş]
    pattern: '(?i)sıfır beş(?:[ ,-]{0,2}(?:sıfır|bir|iki|üç|dört|beş|altı|yedi|sekiz|dokuz|on|yirmi|otuz|kırk|elli|altmış|yetmiş|seksen|doksan|yüz)){8,14}'
