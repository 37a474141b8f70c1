# Model-written passages for the `card` task, a sentence to a line. Each has one natural order.
- |
  Ayşe sabah uyandığında evde ekmek kalmadığını gördü.
  Hemen montunu giyip sokağın başındaki fırına gitti.
  Fırıncı, ekmeklerin beş dakika sonra çıkacağını söyledi.
  Biraz bekledikten sonra iki sıcak ekmek aldı.
  Eve döndüğünde annesi çayı çoktan demlemişti.
- |
  Güneş, denizlerin ve göllerin yüzeyindeki suyu ısıtır.
  Isınan su buharlaşarak gökyüzüne yükselir.
  Yükselen buhar soğuk havayla karşılaşınca küçük damlacıklara dönüşür.
  Bu damlacıklar bir araya gelerek bulutları oluşturur.
  Bulutlar iyice ağırlaşınca su, yağmur olarak yeryüzüne geri döner.
- |
  Mercimek çorbası yapmak sanıldığından daha kolaydır.
  Önce bir soğanı doğrayıp tencerede yağla kavurun.
  Kavrulan soğanın üzerine yıkanmış mercimeği ve sıcak suyu ekleyin.
  Mercimekler yumuşayınca tencereyi ocaktan alıp çorbayı süzgeçten geçirin.
  Son olarak kâselere paylaştırın ve limonla sofraya getirin.
- |
  Dün gece şehrin kuzeyindeki bir depoda yangın çıktı.
  Dumanı fark eden bekçi durumu itfaiyeye bildirdi.
  İhbar üzerine bölgeye altı araç gönderildi.
  Ekipler üç saatlik bir çalışmanın sonunda alevleri söndürdü.
  Soğutma işlemi bitince yangının nedenini bulmak için inceleme başlatıldı.
- |
  Mehmet yıllardır kendi kitapçısını açmayı hayal ediyordu.
  Bu hayal için her ay maaşının bir bölümünü kenara koydu.
  Yeterince para biriktirince çarşıda küçük bir dükkân kiraladı.
  Dükkânın raflarını kendi elleriyle yapıp kitaplarla doldurdu.
  Açılış günü kapıdan giren ilk müşteri eski öğretmeni oldu.
- |
  Kelebeğin yaşamı bir yaprağa bırakılan yumurtayla başlar.
  Birkaç gün içinde bu yumurtadan küçük bir tırtıl çıkar.
  Tırtıl durmadan yaprak yiyerek hızla büyür.
  Yeterince büyüdüğünde bir dala tutunur ve sert bir kılıfa bürünür.
  Haftalar sonra bu kılıf yarılır ve içinden kanatlı bir canlı çıkar.
- |
  Maçın ilk dakikalarında konuk takım bir golle öne geçti.
  Ev sahibi bu gole ancak ilk yarının sonunda karşılık verebildi.
  İkinci yarıda iki takım da fırsat bulmasına rağmen eşitlik bozulmadı.
  Bunun üzerine karşılaşma uzatmalara gitti.
  Uzatmaların son dakikasında gelen golle kupa ev sahibinin oldu.
- |
  Zeynep parkta yürürken çalıların arasından bir ses duydu.
  Sesin geldiği yere yaklaşınca yaralı bir kedi yavrusu buldu.
  Yavruyu atkısına sarıp en yakın veterinere götürdü.
  Veteriner, hayvanın patisini sardı ve bir hafta dinlenmesi gerektiğini söyledi.
  O hafta bittiğinde Zeynep ondan ayrılamayacağını anlamıştı.
- |
  Kasabanın tek köprüsü geçen kış selde yıkıldı.
  Bu yüzden öğrenciler okula gitmek için her gün uzun bir yolu dolaşmak zorunda kaldı.
  Çocuklarının hâline üzülen veliler imza toplayıp valiliğe başvurdu.
  Başvuru kabul edildi ve ilkbaharda inşaata başlandı.
  Yeni köprü, okulların açılmasına bir hafta kala tamamlandı.
- |
  Zeytinyağı üretimi sonbahardaki hasatla başlar.
  Toplanan zeytinler aynı gün fabrikaya taşınır.
  Burada yapraklarından ayrılır, yıkanır ve ezilerek hamur hâline getirilir.
  Elde edilen hamur hızla döndürülerek yağı suyundan ayrılır.
  Ayrılan yağ bir süre dinlendirildikten sonra şişelenir.
- |
  Ali o sabah çalar saatin sesini duymadı.
  Gözlerini açtığında trenin kalkmasına yalnızca yirmi dakika vardı.
  Telaşla giyinip bir taksiye atladı.
  Ne var ki taksi trafiğe takıldı ve gara vardığında tren çoktan gitmişti.
  Çaresiz, gişeye gidip akşam seferi için yeni bir bilet aldı.
- |
  Araştırmacılar uykunun belleği nasıl etkilediğini merak ediyordu.
  Bunu öğrenmek için gönüllüleri iki gruba ayırıp hepsine aynı sözcükleri ezberlettiler.
  Ardından birinci grup uyudu, ikinci grup ise bütün gece uyanık kaldı.
  Ertesi sabah yapılan sınavda uyuyanlar çok daha fazla sözcük hatırladı.
  Bu sonuç, uykunun öğrenilenleri pekiştirdiğini gösteriyordu.
- |
  Yaşlı çiftçi bahçesine bir ceviz fidanı dikiyordu.
  Yoldan geçen bir genç onu görünce durdu.
  Delikanlı, meyvesini yiyemeyeceği bir ağacı neden diktiğini sordu.
  İhtiyar gülümseyerek kendisinin de dedesinin diktiği ağaçlardan yediğini söyledi.
  Bu yanıt karşısında utanan genç, küreği alıp ona yardım etti.
- |
  Elif'in bilgisayarı ödevini teslim edeceği gün açılmadı.
  Önce kabloyu ve prizi denedi, ama hiçbir şey değişmedi.
  Kendisi çözemeyince cihazı mahalledeki tamirciye götürdü.
  Tamirci kapağı açıp yanmış bir parçayı yenisiyle değiştirdi.
  Böylece Elif ödevini gece yarısından önce gönderebildi.
- |
  Kütüphaneden kitap ödünç almak için üye olmanız gerekir.
  Üyelik için girişteki masada kısa bir form doldurursunuz.
  Görevli bu formu inceledikten sonra size bir kart verir.
  Bu kartla bir seferde en çok üç kitap alabilirsiniz.
  Aldığınız kitapları on beş gün içinde geri getirmeniz beklenir.
- |
  Dağcılar gün doğmadan kamptan ayrıldı.
  Öğleye kadar açık bir havada rahatça tırmandılar.
  Ancak öğleden sonra ansızın bir tipi bastırdı.
  Göz gözü görmez olunca bir kayanın dibine sığınıp geceyi orada geçirdiler.
  Ertesi sabah fırtına dindi ve ekip sonunda zirveye ulaştı.
- |
  Bal arıları gün boyu çiçekten çiçeğe dolaşır.
  Bu çiçeklerden topladıkları tatlı özü kovana taşırlar.
  Kovandaki işçiler getirilen özü petek gözlerine doldurur.
  Sonra kanat çırparak gözlerdeki sıvının fazla suyunu uçururlar.
  Sıvı koyulaşıp bala dönüşünce de üzerini mumla kapatırlar.
- |
  Selim gazetede bir iş ilanı gördü.
  İlandaki adrese aynı akşam özgeçmişini gönderdi.
  İki gün sonra şirketten arayıp onu görüşmeye çağırdılar.
  Görüşme beklediğinden çok daha iyi geçti.
  Bir sonraki pazartesi yeni masasında çalışmaya başlamıştı bile.
- |
  Köydeki bir çiftçi tarlasını sürerken sabanı sert bir şeye takıldı.
  Toprağı eşeleyince üzeri yazılı bir taş buldu.
  Taşın değerli olabileceğini düşünerek müzeye haber verdi.
  Müzeden gelen uzmanlar tarlada bir kazı başlattı.
  Üç yıl süren kazının sonunda eski bir tapınak gün yüzüne çıktı.
- |
  Deniz birkaç gündür boğaz ağrısı çekiyordu.
  Ağrıya ateş de eklenince doktora gitmeye karar verdi.
  Doktor onu muayene edip bir reçete yazdı.
  Reçetedeki ilaçları eczaneden alıp düzenli olarak kullandı.
  Bir hafta sonra tamamen iyileşmiş olarak işine döndü.
- |
  Kâğıdın geri dönüşümü evlerde ayrılan atıklarla başlar.
  Belediye bu atıkları toplayıp bir tesise götürür.
  Tesiste kâğıtlar suyla karıştırılarak hamura çevrilir.
  Mürekkebinden arındırılan hamur ince tabakalar hâlinde serilip kurutulur.
  Kuruyan tabakalar yeni defterlere ve kutulara dönüşür.
- |
  Nermin Hanım tavan arasını temizlerken eski bir sandık buldu.
  Sandığın içinden sararmış bir mektup çıktı.
  Mektubu, kırk yıldır görmediği çocukluk arkadaşı yazmıştı.
  Okuyunca öyle duygulandı ki arkadaşının izini sürmeye karar verdi.
  Aylar süren arayışın ardından iki kadın bir çay bahçesinde buluştu.
- |
  O yaz bölgeye aylarca tek damla yağmur düşmedi.
  Kuraklık yüzünden domates tarlalarının çoğu kurudu.
  Ürün azalınca pazarda fiyatlar iki katına çıktı.
  Bu artış, salça fabrikalarının maliyetini de yükseltti.
  Sonuçta kışın raflardaki salça her zamankinden pahalıya satıldı.
- |
  Küçük Can doğum gününde kırmızı bir bisiklet aldı.
  Sürmeyi bilmediği için ilk denemesinde düşüp dizini kanattı.
  Bunu gören babası, seleyi arkadan tutarak ona yardım etmeye başladı.
  Birkaç tur sonra da hiç belli etmeden elini bıraktı.
  Can arkasına baktığında artık tek başına gittiğini fark etti.
