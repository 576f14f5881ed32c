# For each check: lists from which its arguments are drawn, and model-written ways to ask for it.
# The last wording of each is held out. Checks of one `clash` never share a row.
change_case:english_lowercase:
  clash: [case]
  wordings:
    - Write everything in lowercase letters.
    - Use only lowercase letters, with no capitals at all.
    - The whole reply has to be in English and in all lowercase.
    - Capital letters are not allowed. Keep all of it lower case.
    - Make sure that your answer contains no capital letters.
    - Reply in English, using lowercase only.
    - I want all letters to be lowercase.
change_case:english_capital:
  clash: [case]
  wordings:
    - Write everything in capital letters.
    - Use only capital letters, with no lowercase at all.
    - The whole reply has to be in English and in all capital letters.
    - Lowercase letters are not allowed. Capitalize every letter.
    - Make sure that your answer is in ALL CAPS.
    - Reply in English, using uppercase only.
    - I want all letters to be capitals.
punctuation:no_comma:
  wordings:
    - Do not use commas.
    - Your answer may not contain any commas.
    - Avoid commas throughout the reply.
    - No commas are allowed.
    - Write it without a single comma.
    - Refrain from putting commas in your response.
    - Leave out every comma.
startend:quotation:
  clash: [start, end]
  wordings:
    - Put the whole answer inside double quotation marks.
    - Wrap all of your reply in double quotes.
    - Your response has to be wrapped in double quotation marks.
    - Begin and end with a double quote.
    - Place double quotation marks around the entire response.
    - Enclose everything that you write in double quotes.
detectable_format:title:
  clash: [title]
  wordings:
    - Give it a title in double angular brackets, like <<a good day>>.
    - Include a title, written as <<title>>.
    - The answer needs a title wrapped in double angle brackets, for example <<my title>>.
    - Add a title inside << and >>.
    - Your response should have a title in double angular brackets, i.e. <<title>>.
    - Head it with a title, such as <<notes>>.
detectable_content:postscript:
  clash: [end]
  args: {postscript_marker: [P.S., P.S., P.P.S]}
  wordings:
    - Finish with a postscript that starts with {postscript_marker}
    - Add a postscript at the end, beginning with {postscript_marker}
    - Your reply needs a postscript, marked "{postscript_marker}".
    - At the end, include a postscript starting with {postscript_marker}
    - Put a {postscript_marker} line after your answer.
startend:end_checker:
  clash: [end]
  args:
    end_phrase: ["Does that help?", "That is all for now.", "Good luck with it!", "What do you think?",
      "Thanks for reading.", "Shall I go on?", "Tell me if you need more.", "See you soon!", "I hope that was useful.",
      "Is anything unclear?", "And that is the end of it.", "Can I do more for you?", "Enjoy your day!"]
  wordings:
    - End with the exact phrase "{end_phrase}"
    - "The very last words of your reply must be: {end_phrase}"
    - Finish the answer with "{end_phrase}" Nothing may follow it.
    - Your last sentence has to be exactly "{end_phrase}"
    - "Close your response with this phrase, and add no other words after it: {end_phrase}"
    - Sign off with "{end_phrase}"
detectable_format:json_format:
  clash: [start, end, parts, title]
  wordings:
    - Reply in JSON, and with nothing else.
    - The whole output has to be in JSON format.
    - Wrap all of your response in JSON.
    - Give the answer as one JSON block.
    - Use JSON format for everything that you write.
# The rest ask for more text and leave its form alone. Without them, a model learns to stop early, and to quote
# its answer or change its case whatever is asked.
detectable_format:number_highlighted_sections:
  clash: [parts]
  args: {num_highlights: [1, 2, 2, 3]}
  wordings:
    - Highlight at least {num_highlights} parts with markdown, like *this*.
    - Italicize {num_highlights} or more words with asterisks, as in *some words*.
    - Use markdown to highlight at least {num_highlights} sections, for example *a highlighted part*.
    - At least {num_highlights} sections of the text should be highlighted with *.
    - Mark {num_highlights} key terms or more in *italics*.
detectable_format:number_bullet_lists:
  clash: [parts]
  args: {num_bullets: [2, 3, 3]}
  wordings:
    - Answer in exactly {num_bullets} bullet points.
    - "Use exactly {num_bullets} markdown bullets, such as:\n* One point\n* Another point"
    - Your reply must have {num_bullets} bullet points, each starting with *.
    - Give exactly {num_bullets} bullets in markdown.
    - Write a bulleted list of {num_bullets} items.
detectable_format:multiple_sections:
  clash: [parts]
  args: {section_spliter: [Section, SECTION, Part, Step], num_sections: [2]}
  wordings:
    - Write {num_sections} sections, and begin each with "{section_spliter} X".
    - The answer must have {num_sections} sections, marked {section_spliter} 1, {section_spliter} 2 and so on.
    - Divide the reply into {num_sections} sections. Mark the start of each with {section_spliter} X.
    - Number your {num_sections} sections, as in "{section_spliter} 1".
detectable_content:number_placeholders:
  clash: [parts]
  args: {num_placeholders: [1, 2, 3]}
  wordings:
    - Include at least {num_placeholders} placeholders in square brackets, like [date].
    - Leave {num_placeholders} or more blanks for me to fill in, written as [place].
    - The reply needs at least {num_placeholders} placeholders, such as [item].
    - Put in {num_placeholders} or more placeholders with square brackets.
length_constraints:number_words:
  clash: [length]
  args: {num_words: [40, 50, 60], relation: [at least]}
  wordings:
    - Write at least {num_words} words.
    - Your answer must be {num_words} words or longer.
    - Go into detail, with no fewer than {num_words} words.
    - The reply should have {num_words}+ words.
    - Use {num_words} words or more.
length_constraints:number_sentences:
  clash: [length]
  args: {num_sentences: [3, 4], relation: [at least]}
  wordings:
    - Use at least {num_sentences} sentences.
    - Your reply must have {num_sentences} sentences or more.
    - Take no fewer than {num_sentences} sentences to answer.
    - Give me a minimum of {num_sentences} sentences.
