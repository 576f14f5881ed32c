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
  clash: [start, end, title]
  wordings:
    - Reply in JSON, and with nothing else.
    - The whole output has to be in JSON format.
    - Wrap all of your response in JSON.
    - Give the answer as one JSON block.
    - Use JSON format for everything that you write.
keywords:forbidden_words:
  args: {forbidden_words: [[very], [also], [great], [really], [good], [can], [here]]}
  wordings:
    - Do not use the word "{forbidden_words[0]}".
    - The word {forbidden_words[0]} may not appear in your reply.
    - Avoid the keyword "{forbidden_words[0]}".
    - Never say "{forbidden_words[0]}".
length_constraints:number_sentences:
  args: {num_sentences: [3, 4, 5], relation: [less than]}
  wordings:
    - Use fewer than {num_sentences} sentences.
    - Your reply must have less than {num_sentences} sentences.
    - Keep the answer under {num_sentences} sentences.
    - Stop before you reach {num_sentences} sentences.
