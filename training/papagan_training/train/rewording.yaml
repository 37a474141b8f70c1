# What rewording.py varies a question with. Model-written.
#   fillers   words that any question may hold
#   endings   put after the start of a word
#   synonyms  words that people use for one another when they ask
tr:
  fillers: >-
    acaba, merhaba, iyi günler, lütfen, peki, ben, benim, bana, siz, sizin, sizde, bir, bu, için, ile, ve, de, da, mi, mı, mu, mü,
    var mı, yok mu, olur mu, oluyor mu, mümkün mü, nedir, ne, nasıl, hangi, neler, kaç, ne kadar, istiyorum, istersem, lazım,
    gerekiyor, ne yapmalıyım, ne yapayım, yapılır, yapabilir miyim, edebilir miyim, alabilir miyim, ediyor musunuz, yapıyor musunuz,
    veriyor musunuz, öğrenebilir miyim, söyler misiniz, hakkında bilgi, bulunuyor mu, nereden, nerede, ne zaman, olarak, sonra, hiç
  endings: ı i u ü a e da de dan den la le lar ler ları leri ım im ımı imi ınız iniz sı si ın in lı li mek mak yor abilir ebilir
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
  endings: s ed ing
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
