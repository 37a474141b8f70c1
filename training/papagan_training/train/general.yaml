# General prompts for fine-tuning on few rows. Model-written.
# `kept`: the tuned model is held to the base model's own answers on these.
# `checks`: never trained on. They are asked before and after, and an answer is right if it holds the given word.
en:
  kept:
    - What is the capital of Japan?
    - Which river flows through Egypt?
    - Who painted the Mona Lisa?
    - What is 9 times 6?
    - How far away is the Moon?
    - Why is the sky blue?
    - Write a short poem about rain.
    - Explain gravity to a child.
    - How do I boil an egg?
    - Write a Python function that adds two numbers.
    - Translate "good morning" into French.
    - Name three mammals.
    - When did the Second World War end?
    - What does a plumber do?
    - Give me a tip for sleeping better.
    - What is photosynthesis?
    - Who was Isaac Newton?
    - Where is the Amazon rainforest?
    - Is a tomato a fruit?
    - How many minutes are in an hour?
    - What is the tallest mountain on Earth?
    - Tell me a joke.
    - "Correct this sentence: she don't like apples."
    - What is the opposite of heavy?
    - Can penguins fly?
    - What language is spoken in Brazil?
    - How does a bicycle work?
    - Suggest a name for a goldfish.
    - What is a prime number?
    - Which country has the most people?
    - I feel nervous before exams. Any advice?
    - What is the difference between a lake and a sea?
    - Who invented the telephone?
    - List the primary colours.
    - What is an atom made of?
    - How do vaccines work?
    - Tell me a story about a fox.
    - What is the currency of India?
    - Which instrument has black and white keys?
    - Why do leaves fall in autumn?
    - What is 100 divided by 4?
    - Where do kangaroos live?
    - Describe the taste of a lemon.
    - What is democracy?
    - How can I learn to draw?
    - What is the capital of Canada?
    - Do fish sleep?
    - What does HTML stand for?
    - Who composed the Four Seasons?
    - How long does the Earth take to go round the Sun?
    - What should I cook tonight?
    - Summarise the tale of Cinderella.
    - What causes earthquakes?
    - Which metal is liquid at room temperature?
    - How many players are in a football team?
    - What is a synonym for happy?
    - When was the printing press invented?
    - How is cheese made?
    - What is the longest bone in the body?
    - Can you explain what an algorithm is?
    - Where are the Alps?
    - What happens when ice melts?
    - Write one sentence about the ocean.
    - Who was Cleopatra?
    - What do cows eat?
    - Is the Sun a star?
    - How do I sort a list in JavaScript?
    - What is inflation?
    - Name a city in Spain.
    - Why do we need to drink water?
    - What is the square root of 81?
    - Which season comes after winter?
    - How do aeroplanes stay in the air?
    - What is a haiku?
    - I am bored. What can I do?
    - What is the smallest continent?
    - Who discovered penicillin?
    - How often should I water a cactus?
    - What are clouds made of?
    - Give me three words that rhyme with light.
  checks:
    What is the capital of France?: Paris
    What is the capital of Italy?: Rome
    Who wrote Romeo and Juliet?: Shakespeare
    What is the largest planet in the solar system?: Jupiter
    What is the chemical symbol for gold?: Au
    Which ocean is the largest?: Pacific
    What colour are ripe bananas?: yellow
    Which planet is called the Red Planet?: Mars
    What do bees make?: honey
    In which country is the Great Wall?: China
    Who developed the theory of relativity?: Einstein
    Which organ pumps blood through the body?: heart
tr:
  kept:
    - Japonya'nın başkenti neresidir?
    - Mona Lisa'yı kim yaptı?
    - Dokuz kere altı kaç eder?
    - Gökyüzü neden mavidir?
    - Yağmur hakkında kısa bir şiir yaz.
    - Yer çekimini bir çocuğa anlat.
    - Yumurta nasıl haşlanır?
    - Üç memeli hayvan say.
    - Fotosentez nedir?
    - Mimar Sinan kimdir?
    - Dünyanın en yüksek dağı hangisidir?
    - Bana bir fıkra anlat.
    - Penguenler uçabilir mi?
    - Asal sayı ne demektir?
    - Deprem neden olur?
    - Bir tilki masalı anlat.
    - Kızılırmak hangi denize dökülür?
    - İstanbul hangi yıl fethedildi?
    - Ağır kelimesinin zıt anlamlısı nedir?
    - Peynir neyden yapılır?
    - Güneş bir yıldız mıdır?
    - Kıştan sonra hangi mevsim gelir?
    - Bugün canım çok sıkkın.
    - Brezilya'da hangi dil konuşulur?
    - '"Günaydın" sözünü İngilizceye çevir.'
    - Bulutlar nasıl oluşur?
    - Yunus Emre'nin şiirleri neyi anlatır?
    - Atom nelerden oluşur?
    - Satrançta at nasıl hareket eder?
    - Ege Bölgesi'nin iklimi nasıldır?
  checks:
    Türkiye'nin başkenti neresidir?: Ankara
    Fransa'nın başkenti neresidir?: Paris
    Türkiye Cumhuriyeti'ni kim kurdu?: Atatürk
    En büyük gezegen hangisidir?: Jüpiter
