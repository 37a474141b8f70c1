"""What the columns of questions and answers are called. They match in any letter case, with or without accents."""

TURNS = ("messages", "conversations", "conversation", "mesajlar")
QUESTION = (
    *("question", "questions", "instruction", "prompt", "query", "inputs", "user", "human"),
    *("soru", "sorular", "talimat", "istem", "kullanıcı"),
)
ANSWER = (
    *("answer", "answers", "output", "response", "completion", "targets", "target", "assistant"),
    *("cevap", "cevaplar", "yanıt", "yanıtlar", "çıktı", "asistan"),
)
CONTEXT = ("input", "context", "girdi", "giriş", "bağlam")
SYSTEM = ("system", "system_prompt", "sistem")
