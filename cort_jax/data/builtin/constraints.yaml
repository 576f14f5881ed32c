# Material for builtin:constraints.

# Every fifth entry of each list is held out for split=eval, so add new entries at the end.
split:
  # A response must mention the last word.
  topics: [
    dogs, coffee, the ocean, winter, bicycles, books, music, pizza, the moon, gardens,
    trains, chocolate, mountains, school, horses, summer, bread, rivers, movies, apples,
    birds, soccer, the beach, computers, flowers, cheese, airplanes, sleep, forests, bananas,
    libraries, snow, cooking, elephants, bridges, dancing, stars, breakfast, museums, rabbits,
    swimming, clouds, cookies, farms, candles, penguins, painting, soup, islands, cameras,
    trees, honey, camping, lions, umbrellas, autumn, pasta, castles, running, dolphins,
    oranges, chess, deserts, shoes, butterflies, tennis, milk, volcanoes, phones, rainbows,
    turtles, baking, lakes, guitars, potatoes, hiking, clocks, whales, birthdays, boats,
    tomatoes, basketball, thunder, pencils, monkeys, fishing, sandwiches, cities, blankets, tigers,
    puzzles, carrots, spring, robots, pianos, sharks, yoga, pancakes, maps, waterfalls,
    chickens, reading, lemons, parks, kittens, skiing, mirrors, popcorn, planets, frogs,
    singing, strawberries, hospitals, balloons, sheep, baseball, salad, caves, television, spiders,
    picnics, grapes, airports, drums, wolves, exercise, butter, sunsets, newspapers, ducks,
    shopping, peaches, lighthouses, kites, bears, poetry, noodles, storms, backpacks, squirrels,
    weddings, onions, hotels, violins, giraffes, surfing, yogurt, jungles, lamps, parrots,
    holidays, mushrooms, markets, rockets, snakes, drawing, muffins, glaciers, pillows, zebras,
    homework, cherries, villages, trucks, camels, sailing, pumpkins, fireworks, gloves, eagles,
    teachers, peanuts, kitchens, magnets, dinosaurs, skating, coconuts, roses, windows, pandas,
    melons, tractors, swans, stamps, waffles, canyons, buses, cartoons, otters, gymnastics,
  ]
  keywords: [
    often, people, good, always, really, many, great, every, love, very,
    world, life, special, enjoy, because, time, important, beautiful, usually, simple,
    best, different, happy, popular, wonderful, together, little, also, favorite, sometimes,
    family, friends, amazing, everyone, perfect, help, make, around, today, interesting,
  ]
  # None contains a keyword, which would make one word meet two criteria.
  first_words: [
    Well, Honestly, "Yes", Sure, Most, Actually, Typically, Nowadays, Overall, Luckily,
    Frankly, Generally, Some, Indeed, Clearly, Personally, Naturally, Certainly, Truly, Basically,
  ]
  endings: [
    That is all., Hope that helps., Thank you., "Any questions?", Now you know.,
    Enjoy!, The end., Have a nice day., "What do you think?", Thanks for asking.,
  ]
  forbidden_words: [however, thing, nice, large, just, small, should, various, quite, like]
  least_words: [8, 10, 12, 14, 11, 9, 15, 16, 17, 13]
  word_counts: [60, 70, 80, 100, 90, 65, 75, 120, 110, 85]
  sentence_counts: [6, 7, 9, 10, 8]
  counts: [2, 3, 2, 5, 4]
  letters: [b, g, m, w, p, c, d, f, h, k]
  rare_letters: [z, q, x, j, v]
  languages: [fr, de, es, pt, it]
  postscripts: [P.S., "Note:", "PS:", P.S., P.P.S]
  section_names: [Section, Part, SECTION, Step, Chapter]

shared:
  easy_prompts:
    - Write one sentence about {topic}.
    - Describe {topic} in one sentence.
    - Tell me one short fact about {topic}.
    - In one sentence, what do you like about {topic}?
    - Say something brief about {topic}.
    - Give a short opinion on {topic}.
  full_prompts:
    - Explain {topic} to a child.
    - Write a short blog post about {topic}.
    - What should a beginner know about {topic}?
    - Write a short poem about {topic}.
    - Write a note to a friend about {topic}.
    - Tell a short story that involves {topic}.
    - Share some surprising facts about {topic}.
    - Write the opening of a radio show about {topic}.
  yes_no_prompts:
    - Should children learn about {topic}? Say why.
    - Would you read a whole book about {topic}? Say why.
  # These say what to do, not what about: a user's instruction gets one as its topic only for want of better.
  task_words: [
    write, writing, rewrite, explain, describe, list, tell, given, following, provide, provided, create,
    generate, suggest, answer, question, task, text, sentence, sentences, paragraph, word, words, output,
    input, based, using, use, make, need, needs, come, identify, classify, choose, determine, decide,
    summarize, convert, example, examples, help, possible, appropriate, brief, short, asked, does, want,
  ]
