# Numbers that are masked whatever the language, since dropped/ holds foreign text too.
# Rules run in order: `first`, the language's own `numbers`, `last`. What one rule takes, no later rule sees.
#
#   mask           tel, rrn or acc; null takes a number that is to be left alone
#   pattern        never matches inside a longer run of digits; sees full-width digits and all dashes as ASCII
#   check          the checksum that the match must pass
#   digits         the least and most digits in the match
#   after          must be found in the 40 characters before the match, in lower case
#   unless_amount  not if `amount` follows
amount: '(?i) ?(?:(?:tl|try|ytl|usd|eur|krw)(?![a-zçğıöşü])|lira|türk lira|dolar|avro|euro|sayılı|adet|bayt|byte|metre|[₺$€£₩%]|원(?![가-힣])|원[을이은의에으입과도]|달러|만 ?원|명(?!의))'

first:
  # IBANs: Turkish ones in any grouping, others bare or in fours.
  - {mask: acc, check: iban, pattern: '(?i)TR[ :-]{0,2}\d(?:[\s.-]{0,2}\d){7}(?:[\s.-]{0,2}[\dA-Z]){16}'}
  - {mask: acc, check: iban, pattern: '[A-Z]{2}\d\d(?:[\s-]?[A-Z\d]{4}){2,7}(?:[\s-]?[A-Z\d]{1,3})?'}
  - {mask: acc, check: iban, pattern: '[a-z]{2}\d\d(?:[\s-]?[a-z]{4})?(?:[\s-]?\d){10,28}'}
  - {mask: acc, check: iban, pattern: '\d\d(?:[\s-]?\d{4}){5}[\s-]?\d\d'}
  - {mask: null, pattern: 'TR ?\d(?: ?\d){23}'}
  # ISBNs, decimals and runs of years.
  - {mask: null, pattern: '97[89](?:[ -]?\d){10}'}
  - {mask: null, after: 'ısbn(?:-1[03])?\W{0,3}$|isbn\W{0,3}$', pattern: '\d(?:[ -]?\d){8,9}'}
  - {mask: null, pattern: '(?<![.,])\d{1,3}[.,](?!0\d{10}(?!\d))\d{9,}(?<!\d[.,]\d{11})'}
  - {mask: null, pattern: '(?<!\d-)(?:1[5-9]|20)\d\d(?:[ -](?:1[5-9]|20)\d\d){2,}'}
  # Payment cards.
  - {mask: acc, check: luhn, unless_amount: true, pattern: '(?<!\d[.,])(?:[3-69]\d|2[2-7])\d\d(?:(?: ?[-.] ?|\s{0,2})\d{4}){3}'}
  - {mask: acc, check: luhn, unless_amount: true, pattern: '3\d{3}[\s-]?\d{6}[\s-]?\d{4,5}'}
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
