"""Plain Turkish prose, written for this project by a language model, on which weights are tried out."""

PASSAGE = (
    "Türkiye, topraklarının büyük bölümü Anadolu'da, küçük bir bölümü ise Trakya'da yer alan bir ülkedir. "
    "Ülkenin başkenti Ankara, en kalabalık şehri ise İstanbul'dur. Üç tarafı denizlerle çevrili olduğu için "
    "kıyılarda kışlar ılık ve yağışlı, iç kesimlerde ise soğuk ve kar yağışlı geçer. "
    "Geçen yaz ailemle birlikte Karadeniz kıyısındaki küçük bir kasabaya gittik. Sabahları erkenden kalkıyor, "
    "fırından aldığımız sıcak ekmekle kahvaltı yapıyor ve öğleye kadar deniz kenarında yürüyorduk. "
    "Kasabanın tek kitapçısı olan yaşlı adam, bize bu bölgenin tarihi hakkında pek çok şey anlattı. "
    "Onun anlattığına göre, kasabada yaşayan insanların çoğu eskiden geçimini balıkçılıkla sağlıyormuş. "
    "Ancak son yıllarda gençlerin büyük bir kısmı eğitim almak ve iş bulmak için büyük şehirlere göç etmiş. "
    "Belediye tarafından yapılan açıklamada, yeni okul binasının gelecek yıl eylül ayında hizmete gireceği "
    "belirtildi. Açıklamada ayrıca, öğrencilerin ulaşım sorununu çözmek amacıyla iki yeni otobüs alınacağı "
    "ifade edildi. Uzmanlar, düzenli olarak kitap okuyan çocukların hem derslerinde daha başarılı olduğunu hem de "
    "kendilerini daha iyi ifade edebildiğini söylüyor. Bu nedenle anne ve babaların her gün en az yarım saatini "
    "çocuklarıyla birlikte okumaya ayırması büyük önem taşıyor. Bilim insanlarına göre Dünya, Güneş'in etrafındaki "
    "dönüşünü yaklaşık 365 günde tamamlar ve mevsimler, eksenin eğik olması nedeniyle ortaya çıkar."
)
