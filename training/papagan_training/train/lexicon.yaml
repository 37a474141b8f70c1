# What rewording.py varies a question with. Model-written.
#   fillers, light_verbs  words that any question may hold
#   verbs, nouns          everyday words, which stand in for those that a sheet lacks
#   endings               as `inflect` reads them
#   synonyms              words that people use for one another when they ask
tr:
  fillers: >-
    acaba, merhaba, iyi günler, lütfen, peki, ben, benim, bana, siz, sizin, sizde, bir, bu, için, ile, ve, de, da, mi, mı, mu, mü,
    var mı, yok mu, olur mu, oluyor mu, mümkün mü, nedir, ne, nasıl, hangi, neler, kaç, ne kadar, istiyorum, istersem, lazım,
    gerekiyor, ne yapmalıyım, ne yapayım, yapılır, yapabilir miyim, edebilir miyim, alabilir miyim, ediyor musunuz, yapıyor musunuz,
    veriyor musunuz, öğrenebilir miyim, söyler misiniz, hakkında bilgi, bulunuyor mu, nereden, nerede, ne zaman, olarak, sonra, hiç,
    mevcut mu, hangisi, neresi, nereye, kim, kime, neden, biz, bize, size, burada, orada, şu an, bugün, yarın, en, çok, daha, ama,
    veya, gibi, önce, şart mı, değil, mıyım, muyuz, mısınız, müsünüz, miyiz, başka, bazı, her, tam, hemen, yine, artık
  light_verbs: yap et ed ol al ver gel git gid bul bulun iste ist gerek gerekir çık gir geç kal bak öğren getir sağla kullan
  verbs: >-
    anlat ara aç başla bekle bırak bil bitir çalış çağır çek çıkar dene dön dur düşün düş gör göster gönder götür hazırla iç ilet
    in izle kabul kapat karşıla katıl kaybol kaz kes koy konuş oku otur öde sat say seç sor söyle sür tak tanı taşı topla tut uğra
    ulaş unut uy uygula yarar yaşa yat yaz ye yetiş yolla yürü
  nouns: >-
    adet akşam alan anne arkadaş aile ay baba bahçe bilgi bina bölüm cevap çanta dakika dosya durum eş ev fark fırsat gece genel gün
    hafta hak hal hata hizmet imkan insan iş işlem izin kardeş kısım kişi kız kolay komşu konu koşul kural liste mahalle miktar
    oğul okul ortak önemli örnek özel sabah sayı sebep seçenek sefer sene serbest sınır sıra sistem son soru şart şehir şekil şey
    tane taraf tarih tür uygun uzak uzun yakın yan yanlış yasak yeni yıl yol yöntem zorunlu büyük eski güzel hızlı
  noun_endings: >-
    (y)I (y)A DA DAn DAki (y)lA (n)In lI lIk sIz DIr (s)I (s)InI (s)InA (s)InDA (s)InIn (s)IylA (I)m (I)mI (I)mA (I)mDA (I)mIn
    (I)mlA (I)mIz (I)nIz (I)nIzI (I)nIzA (I)nIzDA (I)nIzIn (I)nIzlA lAr lArI lArA lArDA lArDAn lArIn lArlA lArIm lArImI lArInIz
    lArInIzI (y)Im (y)ken
  verb_endings: >-
    mAk mA mAm mAsI mAyI (I)yor (I)yorum (I)yoruz (I)yorsunuz (I)lIr (I)nIr (I)lIyor (I)nIyor (I)r (I)rIm (I)rsInIz (I)rsAm Ar ArIm
    ArsAm (y)Abilir (y)Abilirim (y)Abiliyor (I)lAbilir (y)AmAdIm (y)AmIyorum mIyor mAdI mAdAn DI DIm DIğIm mIş (y)AcAk (y)AcAğIm
    mAlIyIm mAlI sAm (y)An (y)AyIm (y)Ip (y)IncA DIrmAk DIrAbilir
  synonyms:
    - ücret, fiyat, bedel, tutar, para, maliyet, masraf, kaç lira, tarife
    - ücretsiz, bedava, parasız
    - ödeme, öde, tahsilat
    - indirim, kampanya, promosyon, ucuz
    - taksit, vade
    - fatura, makbuz, fiş
    - iade, geri ver, geri gönder, geri al
    - iptal, vazgeç, sonlandır, feshet
    - değiş, güncelle, yenile, düzelt
    - sipariş, alışveriş, satın al
    - kargo, gönderi, paket, teslimat
    - ulaş, gelir, varır, teslim
    - takip, izle, sorgula
    - ürün, eşya, mal
    - hasar, kırık, bozuk, arıza, kusur, çalışmıyor
    - tamir, onarım, servis, bakım
    - garanti, güvence
    - şifre, parola
    - unut, hatırlamıyorum
    - hesap, hesab, üyelik, profil
    - kayıt, kayd, başvur, üye ol, yazıl
    - sil, kapat, kaldır
    - adres, konum, nerede, yer
    - telefon, numara, arama, iletişim
    - e-posta, mail, eposta
    - saat, kaçta, mesai, vakit
    - süre, kaç gün, zaman, sürer
    - açık, açıl, çalış
    - hafta sonu, cumartesi, pazar
    - tatil, bayram
    - randevu, rezervasyon, yer ayırt
    - mağaza, şube, dükkan
    - belge, evrak, doküman
    - sertifika, diploma
    - şikayet, şikâyet, memnun değilim, sorun
    - destek, yardım
    - yurt dışı, yurtdışı, başka ülke, uluslararası
    - otopark, park, araba, araç, arac
    - internet, wifi, kablosuz, online, çevrim içi
    - çocuk, çocuğ, bebek, küçük
    - hayvan, köpek, kedi
    - yemek, yiyecek, kahvaltı, restoran
    - engelli, tekerlekli sandalye
    - kayıp, kaybet, bulamıyorum
    - ders, kurs, eğitim
    - öğretmen, eğitmen, hoca
    - doktor, hekim
    - çalışan, personel, eleman
    - şirket, firma, kurum
    - uygulama, mobil
    - hediye, armağan
    - kullan, yararlan, faydalan
    - gecik, geç kal
    - ertele, dondur, ara ver
en:
  fillers: >-
    hi, hello, please, i, my, me, you, your, the, a, an, is, are, do, does, can, could, what, how, which, when, where, to, for, of,
    with, it, there, any, is it possible, i want to, i need, tell me, about, do you have, do you offer, should i, get, will
  light_verbs: be have has go come make take give use need want like know find work happen
  verbs: ask bring check choose keep leave look move plan put read say see send show start stay talk think try turn visit wait walk
  nouns: >-
    amount area chance day detail evening family friend home information kind limit list month morning much name number option people
    person place question reason rule side thing today tomorrow town type way week year allowed available best early late new old
  noun_endings: s
  verb_endings: s ed ing
  synonyms:
    - price, cost, fee, charge, how much, rate
    - free, no charge
    - pay, payment
    - discount, offer, promotion, cheaper, deal
    - invoice, receipt, bill
    - return, refund, send back, money back
    - cancel, stop, end, terminate
    - change, update, edit, modify
    - order, purchase, buy
    - shipping, delivery, parcel, package, postage
    - track, follow, status
    - product, item, goods
    - damaged, broken, faulty, defective
    - repair, fix, service
    - warranty, guarantee
    - password, passcode, login
    - forgot, reset, lost
    - account, membership, profile
    - register, sign up, join, enrol, apply
    - delete, remove, close
    - address, location, located
    - phone, call, contact, reach
    - hours, open, time
    - weekend, saturday, sunday
    - appointment, booking, reservation, book
    - store, shop, branch
    - document, papers, paperwork
    - complain, unhappy, problem
    - support, help
    - abroad, international, overseas
    - parking, park, car
    - internet, wifi, online
    - child, kids, baby
    - pets, dog, cat, animal
    - food, meal, breakfast
    - class, course, lesson
    - staff, employee
    - company, business, firm
    - gift, present
