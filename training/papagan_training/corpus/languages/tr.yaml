# Turkish. docs/data.md explains each field. The word lists are model-written.
code: tr
min_probability: 0.6
letters: a-pr-vyzA-PR-VYZçğıöşüâîûÇĞİÖŞÜÂÎÛ
# Azerbaijani, Turkmen, Uzbek and Crimean Tatar letters.
foreign_letters: əƏäňžýÝʻñ

# The limits on repetition are FineWeb-2's for tur_Latn.
gopher:
  mean_word_length: [3, 12]
  own_letters: 0.6
  repeated_lines: 0.272
  top_ngrams: {2: 0.214, 3: 0.168, 4: 0.147}
  repeated_ngrams: {5: 0.154, 6: 0.144, 7: 0.134, 8: 0.124, 9: 0.113, 10: 0.103}

# Turkish does with suffixes much of what English does with small words.
function_word_share: 0.22
function_words: >-
  ve, bir, bu, şu, o, da, de, ki, mi, mı, mu, mü, ile, için, olarak, olan, oldu*, olma*, olur, ise, ya, veya, ama,
  fakat, ancak, çünkü, gibi, kadar, göre, sonra, önce, en, daha, çok, her, hiç, ne, ben, sen, biz, siz, bana, beni,
  onu, ona, onun, bunu*, var, yok, değil*, tarafından, yılında, ilk, diye, dedi, *yor, *yordu, *yorum, *yoruz, *dır,
  *dir, *dur, *dür, *tır, *tir, *mıştı, *mişti, *ken, *arak, *erek, *ında, *inde, *ından, *inden, *nın, *nin, *ların,
  *lerin, *ğını, *ğini

boilerplate_lines:
  - tüm hakları saklıdır
  - bütün hakları saklıdır
  - her hakkı saklıdır
  - bu site* tüm hakları saklıdır
  - çerez politika*
  - gizlilik ve çerez politika*
  - çerez politikamızı incele*
  - çerezleri kabul et*
  - tüm çerezleri kabul et*
  - devamını oku
  - devamını okuyun
  - devamını okumak için tıkla*
  - devamı için tıkla*
  - haberin devamı için tıkla*
  - haberin devamını oku
  - yazının devamını oku
  - yorum yap* için giriş
  - yorum yap* için giriş yap*
  - yorum yap* için lütfen giriş yap*
  - kaynak gösterilmeden kullanılamaz
  - kaynak gösterilmeden yayı*
  - izinsiz ve kaynak gösterilmeden *
  - site* içerik* kaynak gösterilmeden kullanılamaz
  - javascript'i etkinleştir*
  - lütfen javascript'i etkinleştir*
  - lütfen tarayıcınızda javascript'i etkinleştir*
editing_marks: [değiştir, kaynağı değiştir, düzenle, kaynağı düzenle, kaynak belirtilmeli, kaynak gerekli, kaynaksız, kaynakça, ölü/kırık bağlantı, doğrulama gerekli, 'kim?', 'ne zaman?', 'kime göre?', edit, edit source, citation needed]

# Windows-1254 read as Windows-1252.
misread:
  wrong: ýþðÝÞÐ
  right: ışğİŞĞ
  # Words of languages that have these letters: no Turkish word has ı beside a vowel, or ğ after a consonant.
  unless: '(?i)[áéíóúæøäňńžčřěů]|[aeoöuü]ý|ý[aeoöuü]|(?<![aeiouöüýıâîû])ð|^guð|^þor|^þing|sson$'
  # Hardly any foreign name starts with Ý, or has ý before its end.
  even_in_names: '^Ý|ý.'

legal_terms: >-
  sayılı, madde*, fıkra*, bendi*, kanun*, kararname*, yönetmeli*, hüküm*, hükmü*, uyarınca, mülga, yürürlü*, işbu, davacı*,
  davalı*, sözleşme*

spam: >-
  tıkla, tıklayınız, hemen tıkla*, sepete ekle, ücretsiz kargo, hemen al, hemen ara, üye ol, giriş yap, abone ol,
  deneme bonusu*, bonus veren, canlı bahis*, bahis site*, güncel giriş, casino*, slot oyun*, escort*, eskort*, porno*,
  hd izle, full izle, tek parça izle, bedava indir, full indir, takipçi satın*, kdv dahil, stokta

abuse:
  strong: >-
    amk*, aq, amq, amg, a q, mk, amına*, amina ko*, amını*, amcık*, amcığ*, aminako*, ananı, ananın am*, avradını,
    bacını, kodumun*, koduğum*, goduğum*, orospu*, orosbu*, oruspu*, orspu*, oç, oçlar*, o ç, kahpe*, kaltak*, kaltağ*,
    sürtük*, sürtüğ*, kevaşe*, yosma*, piç, piçi*, piçe, piçler*, piçsin*, piçlik*, pic kurusu, pezevenk*, pezeveng*,
    pznk, gavat*, kavat, godoş*, deyyus*, dürzü, puşt*, ibne*, ipne*, yavşak*, yavşağ*, siktir*, sktir*, sktr*,
    hassiktir*, hasiktir*, sikey*, siker*, sikece*, sikicem, sikiyim, sikim, sikimde*, sikime, sikimi*, sikik*, sikiş,
    sikişme*, sikişen*, siktiğim*, siktim*, sikti, sikmek, sikem*, sikko, sik, siki kalk*, skm, skim, sker*, yarrak*,
    yarrağ*, yarram*, dalyarak*, taşak*, taşağ*, taşşa*, göt, göte, götü, götün*, götüm*, götler*, götlek*, götveren*,
    götoş*, bok, boka, boku*, boktan*, boklar*, boklu*, sıçtı*, sıçayım, sıçarım, sıçmak, sıçma*, ağzına sıç*,
    şerefsiz*, haysiyetsiz*, namussuz*, gerizekalı*, geri zekalı*, gerzek*, salak, salaks*, salakl*, salakm*, salakç*,
    salağ*, dangalak*, dangalağ*, embesil*, beyinsiz*, andaval*, dallama, denyo*, keriz*, hergele*, lavuk*, lavuğ*,
    it oğlu*, itoğlu*, eşşoğlu*, eşek oğlu*, eşşek*, hayvan herif*, köpek soyu, soysuz, soysuzlar*, kansızlar*,
    belanı ver*, belanızı ver*, belasını versin, geber, geberin, gebersin*, ermeni dölü*, rum dölü*, yahudi dölü*,
    yunan dölü*, gavur dölü*, pis arap*, pis kürt*, pis yahudi*, pis ermeni*, pis suriyeli*, pis çingene*, pis zenci*,
    kıro, kırolar*, nonoş*, yobaz*, çomar*, yalaka*, aptalsın*, malsın*, mal mısın*, mal mal, öküzsün*, kaşar karı*, aptallar*, ahmaklar*,
    hainsin*, vatan haini, yalancısın*, iğrençsin*, rezilsin*, cahilsin*, soytarılar*, kalleşler*
  mild: >-
    lan, ulan, ulen, olm, aptal*, ahmak*, ahmağ*, budala*, moron*, idiot*, enayi*, hıyar, öküz, hödük*,
    pislik*, iğrenç*, rezil*, adi, alçaklar, alçakça, aşağılık, ahlaksız*, edepsiz*, terbiyesiz*, karaktersiz*,
    onursuz*, yüzsüz*, utanmaz, arsız*, hain, hainler*, haini, kalleş*, soytarı*, şarlatan*, yalancı, sahtekar*, cahil*,
    ezik, zavallı, manyak*, şizofren, sapık*, defol*, kahrolsun, kahretsin, lanet olsun, gavur*, kafir*, münafık*,
    zenci*, homo, fahişe*, kıç*, it, itler*, köpekler, yaratık, trol, trolü*, troller*, midem bulan*, tiksin*,
    hadi ordan, hadi oradan, kes sesini, mal mı, vasıfsız, şuursuz*, nankör*
  harmless: >-
    boku yok, homo sapiens, homo erectus, mercedes amg, puştu*, sik sik, ibnelemin, bokuşu, mk ultra, kahpe felek,
    salak değil

numbers:
  # Tax numbers pass their checksum one time in ten by chance, so the label decides.
  - {mask: rrn, after: '(?:vkn|verg[iı] (?:k[iı]ml[iı]k|no|numara))\D{0,20}$', unless_amount: true, pattern: '\d(?: ?\d){9}'}
  - {mask: acc, after: '(?:hesap|hesab\w+) (?:no|numara)\D{0,15}$', unless_amount: true, pattern: '\d(?:[ -]?\d){6,17}'}
  # Phones without their 0: mobiles in any usual grouping, fixed lines only in one that no amount has.
  - {mask: tel, unless_amount: true, pattern: '(?<!\d[.-])(?:\(5[03-6]\d\)|5[03-6]\d)(?!0{7})(?: ?[-./] ?| ?)\d{3}(?: ?[-.] ?|\s?)\d\d(?: ?[-.] ?|\s?)\d\d(?<!0{5})(?![.,]\d{1,3}(?!\d))'}
  - {mask: tel, unless_amount: true, pattern: '(?<!\d[.,-])(?:\((?:[2-4]\d[2468]|850)\)\s?\d{3}[\s.-]?\d\d[\s.-]?\d\d|(?:[2-4]\d[2468]|850)([\s.-])\d{3}(?:\1\d\d\1\d\d|\1?\d{4}))'}
  - {mask: tel, unless_amount: true, pattern: '(?<!\d[ .,-])444[ -](?:\d[ -]\d{3}|\d\d[ -]?\d\d|\d[ -]\d[ -]\d\d)(?![ .,]\d)'}
