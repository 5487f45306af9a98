// Finds and marks words whatever their endings, for the search and for the pages that it leads to.
// Stemmer and stopwords come from Sphinx's language_data.js.

const WORD = /[\p{L}\p{N}]+/gu;
const knownStems = new Map();

function stem(word) {
  if (!knownStems.has(word)) knownStems.set(word, new Stemmer().stemWord(word.toLowerCase()));
  return knownStems.get(word);
}

const stemsOf = (text) => (text.match(WORD) ?? []).map(stem);

// Without words such as "the", unless there is nothing else.
function tellingStems(text) {
  const words = (text.toLowerCase().match(WORD) ?? []).filter((word) => !stopwords.includes(word));
  return words.length ? words.map(stem) : stemsOf(text);
}

// Wraps in <mark> each word under `root` that has one of the stems.
function markWords(root, stems) {
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  const texts = [];
  while (walker.nextNode()) texts.push(walker.currentNode);
  for (const text of texts.filter((each) => !each.parentElement.closest(".math, .linenos"))) {
    const found = [...text.data.matchAll(WORD)].filter(([word]) => stems.includes(stem(word)));
    for (const match of found.reverse()) {
      const range = new Range();
      range.setStart(text, match.index);
      range.setEnd(text, match.index + match[0].length);
      range.surroundContents(document.createElement("mark"));
    }
  }
}
