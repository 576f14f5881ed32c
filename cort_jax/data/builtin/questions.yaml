# Material for builtin:questions. A model wrote the questions and their answers.
# A kind maps each subject, or whole question, to the words that count as right, with | between them.
# Its `ask` holds the phrasings into which a subject goes.

train:
  first_words: [
    Well, Honestly, Sure, Actually, Typically, Luckily, Frankly, Generally, Indeed, Personally, Naturally, Truly, Okay, Today, Simply, Hello,
    Briefly, Listen, Anyway, Apparently, Traditionally, Historically, Officially, Technically, Plainly, Happily, Mostly, Nowadays, Firstly, Look,
    Seriously, Evidently, Undoubtedly, Broadly, Curiously, Notably, Greetings, Admittedly, Remarkably, Specifically,
  ]
  keywords: [
    often, people, good, always, really, many, every, love, very, world, life, special, because, time, important, beautiful, simple, best,
    different, happy, wonderful, together, little, also, sometimes, family, friends, amazing, perfect, around, interesting, easy,
    quick, bright, gentle, modern, classic, natural, daily, almost, rather, answer, idea, reason, example, history, school, travel, home, nature,
    surprising, ordinary, familiar, valuable, pleasant, basic, widely, nearly, share, think, imagine, discover, question, moment,
  ]
  kinds:
    capitals:
      ask: ["What is the capital of {}?", "Which city is the capital of {}?", "Name the capital city of {}."]
      answers: {
        France: Paris, Italy: Rome, Spain: Madrid, Germany: Berlin, Japan: Tokyo, China: Beijing, Russia: Moscow, England: London, Egypt: Cairo,
        Greece: Athens, Portugal: Lisbon, Ireland: Dublin, Austria: Vienna, Poland: Warsaw, Norway: Oslo, Sweden: Stockholm, Finland: Helsinki,
        Denmark: Copenhagen, Hungary: Budapest, Thailand: Bangkok, Peru: Lima, Cuba: Havana, Kenya: Nairobi, South Korea: Seoul, Canada: Ottawa,
      }
    colours:
      ask: ["What color is {}?", "Tell me the color of {}."]
      answers: {
        a ripe banana: yellow, fresh grass: green, snow: white, coal: black, a clear sky: blue, blood: red, a lemon: yellow, a carrot: orange,
        milk: white, a ripe tomato: red, a crow: black, spinach: green, a strawberry: red, an emerald: green, a ruby: red, a flamingo: pink,
        a pumpkin: orange, chocolate: brown, a sapphire: blue, an eggplant: purple, a polar bear: white, a sunflower: yellow,
      }
    opposites:
      ask: ["What is the opposite of {}?", "Which word means the opposite of {}?"]
      answers: {
        hot: cold, big: small, up: down, fast: slow, day: night, rich: poor, wet: dry, strong: weak, early: late, heavy: light, open: closed|close|shut,
        full: empty, young: old, tall: short, loud: quiet|soft, clean: dirty, north: south, left: right, thick: thin, high: low, inside: outside, win: lose,
      }
    animals:
      answers: {
        "Which animal barks?": dog, "Which animal says meow?": cat, "Which animal has a long trunk?": elephant, "Which insect makes honey?": bee|honeybee,
        "What is a baby dog called?": puppy|pup, "What is a baby cat called?": kitten, "Which animal has the longest neck?": giraffe,
        "Which animal is called the king of the jungle?": lion, "What do pandas eat?": bamboo, "What does a caterpillar turn into?": butterfly|moth,
        "What does a tadpole grow into?": frog, "Which animal gives us wool?": sheep, "What is the fastest land animal?": cheetah,
        "What is the largest animal in the ocean?": whale, "Which animal has black and white stripes?": zebra, "What do spiders spin?": web|silk,
        "Which animal carries its baby in a pouch?": kangaroo, "What do birds build to lay eggs in?": nest, "What do fish breathe with?": gill,
        "Which desert animal has a hump?": camel, "What is a baby cow called?": calf, "What covers a bird's body?": feather,
      }
    tools:
      ask: ["What do you use to {}?", "What do I need to {}?"]
      answers: {
        cut paper: scissors, drive in a nail: hammer, unlock a door: key, sweep the floor: broom, eat soup: spoon, take a photo: camera,
        stay dry in the rain: umbrella|raincoat, measure temperature: thermometer, slice bread: knife, dig a hole: shovel|spade, see distant stars: telescope,
        look at tiny cells: microscope, find north: compass, brush teeth: toothbrush|toothpaste, bake a cake in: oven, sew on a button: needle|thread,
        dry off after a shower: towel, climb onto a roof: ladder, turn a screw: screwdriver, write on a blackboard: chalk,
      }
    food:
      answers: {
        "Which fruit is wine made from?": grape, "What is cheese made from?": milk, "What is the main ingredient of bread?": flour|wheat,
        "Which vegetable are French fries made from?": potato, "What is guacamole made from?": avocado, "Which fruit is cider made from?": apple,
        "What is ketchup made from?": tomato, "What is the main ingredient of an omelette?": egg, "Which grain is used in sushi?": rice,
        "What is tofu made from?": soy|soybean, "Which bean is chocolate made from?": cocoa|cacao, "What are raisins made from?": grape,
        "Which animal does bacon come from?": pig|pork, "Which animal does beef come from?": cow|cattle, "What is hummus made from?": chickpea,
        "What is sauerkraut made from?": cabbage, "What is butter made from?": cream|milk, "Which vegetable is used to make pickles?": cucumber,
      }
    jobs:
      ask: ["What do you call someone who {}?", "What is the job of a person who {} called?"]
      answers: {
        flies airplanes: pilot, treats sick animals: vet|veterinarian, fixes teeth: dentist, cooks in a restaurant: chef, puts out fires: firefighter|fireman,
        travels into space: astronaut, grows crops: farmer, repairs cars: mechanic, designs buildings: architect, fixes water pipes: plumber,
        defends clients in court: lawyer|attorney, writes novels: novelist|author|writer, makes bread for a living: baker, works in a library: librarian,
        studies the stars: astronomer, builds things from wood: carpenter|woodworker,
      }

tune:
  first_words: [Overall, Clearly, Basically, Obviously, Certainly, Fortunately]
  keywords: [great, enjoy, usually, popular, favorite, everyone, help, known, useful, nice, common, fun]
  kinds:
    languages:
      ask: ["What is the official language of {}?", "What is the main language of {}?"]
      answers: {
        Brazil: Portuguese, Mexico: Spanish, Austria: German, Egypt: Arabic, Australia: English, Argentina: Spanish, the Netherlands: Dutch,
        China: Mandarin|Chinese, Iran: Persian|Farsi, Israel: Hebrew, Chile: Spanish, Greece: Greek, Sweden: Swedish, Poland: Polish,
      }
    body:
      answers: {
        "Which organ pumps blood?": heart, "Which organs do we breathe with?": lung, "Which organ do we think with?": brain,
        "Which part of the body do we see with?": eye, "Which part of the body do we hear with?": ear, "Which part of the face do we smell with?": nose,
        "What is the largest organ of the human body?": skin, "Which organs make urine?": kidney, "What is the skeleton made of?": bone,
        "Which bone protects the brain?": skull|cranium, "What do we chew food with?": teeth, "Which part of the mouth tastes food?": tongue,
      }
    calendar:
      answers: {
        "Which day comes after Monday?": Tuesday, "Which day comes after Friday?": Saturday, "What is the first month of the year?": January,
        "What is the last month of the year?": December, "Which season comes after winter?": spring, "Which season is the coldest?": winter,
        "Which season is the hottest?": summer, "In which month is Christmas?": December, "In which month is Halloween?": October,
        "Which month is the shortest?": February, "How many days are in a week?": seven|7, "How many months are in a year?": twelve|12,
        "How many hours are in a day?": 24|twenty-four, "How many minutes are in an hour?": sixty|60,
      }

eval:
  first_words: [Absolutely, Essentially, Definitely, Interestingly, Normally, Ultimately, Alright, Thankfully]
  keywords: [famous, "true", quite, still, learn, remember, lovely, fact, certain, exciting, children, everywhere, helpful, clear, cool, story]
  kinds:
    landmarks:
      ask: ["In which country is {}?", "Which country is home to {}?"]
      answers: {
        the Eiffel Tower: France, the Taj Mahal: India, the Colosseum: Italy, Mount Fuji: Japan, the Sphinx: Egypt, Machu Picchu: Peru,
        the Kremlin: Russia, the Acropolis: Greece, the Sydney Opera House: Australia, the Forbidden City: China, the Louvre: France,
        the Leaning Tower of Pisa: Italy, the Brandenburg Gate: Germany, the Alhambra: Spain, Angkor Wat: Cambodia, Stonehenge: England|United Kingdom|UK|Britain,
      }
    people:
      answers: {
        "Who wrote Romeo and Juliet?": Shakespeare, "Who painted the Mona Lisa?": Leonardo|Vinci, "Who developed the theory of relativity?": Einstein,
        "Who was the first president of the United States?": Washington, "Who wrote the Harry Potter books?": Rowling,
        "Who was the first person to walk on the Moon?": Armstrong, "Who invented the telephone?": Bell, "Who wrote Pride and Prejudice?": Austen,
        "Who proposed evolution by natural selection?": Darwin, "Who painted The Starry Night?": Gogh, "Who is the author of A Christmas Carol?": Dickens,
        "Who wrote The Hobbit?": Tolkien, "Who discovered penicillin?": Fleming, "Who founded Microsoft?": Gates,
        "Who formulated the three laws of motion?": Newton, "Who wrote the Odyssey?": Homer,
      }
    science:
      answers: {
        "Which planet is called the Red Planet?": Mars, "What is the largest planet in the solar system?": Jupiter, "Which planet is closest to the Sun?": Mercury,
        "Which planet has the most famous rings?": Saturn, "Which gas do humans need to breathe?": oxygen, "Which force pulls things to the ground?": gravity,
        "What is frozen water called?": ice, "Which star does the Earth orbit?": Sun, "What is the hardest natural mineral?": diamond,
        "Which element has the symbol C?": carbon, "Which element has the symbol Fe?": iron, "What is the lightest element?": hydrogen,
        "By which process do plants make their food?": photosynthesis, "Which molecule carries genetic information?": DNA,
        "What is the name of our galaxy?": Milky Way, "Which pigment makes leaves green?": chlorophyll,
      }
    continents:
      ask: ["On which continent is {}?", "Which continent does {} belong to?"]
      answers: {
        Kenya: Africa, Japan: Asia, Germany: Europe, Brazil: South America, Canada: North America, Nigeria: Africa, India: Asia, Spain: Europe,
        Argentina: South America, Vietnam: Asia, Ghana: Africa, Norway: Europe, Thailand: Asia, Ethiopia: Africa, Belgium: Europe, Chile: South America,
      }
    money:
      ask: ["What currency is used in {}?", "What is the currency of {}?"]
      answers: {
        Japan: yen, the United States: dollar, the United Kingdom: pound, India: rupee, Mexico: peso, Germany: euro, Russia: ruble|rouble,
        China: yuan|renminbi, Switzerland: franc, Canada: dollar, Italy: euro, Australia: dollar, France: euro, Thailand: baht, Sweden: krona|kronor, Pakistan: rupee,
      }
