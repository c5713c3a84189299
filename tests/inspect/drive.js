// A test appends this to a report, with calls of `see` after it. It acts as a user would, and notes what the page shows.

const seen = {};
const all = (selector) => [...document.querySelectorAll(selector)];
const texts = (selector) => all(selector).map((node) => node.textContent);
const names = () => texts("tr.entry td:first-child");

async function see(label, action) {
  try {
    seen[label] = await action();
  } catch (error) {
    seen[label] = String(error);
  }
  document.body.dataset.seen = encodeURIComponent(JSON.stringify(seen));
}

function clickHeading(title) {
  all("th button").find((button) => button.textContent === title).click();
  return names();
}

function type(text) {
  Object.assign(all("#search")[0], { value: text }).dispatchEvent(new Event("input"));
  return names();
}

function scrollToEnd() {
  Object.assign(all("#scroller")[0], { scrollTop: 1e9 }).dispatchEvent(new Event("scroll"));
  return names().at(-1);
}

function clickRow(name) {
  all("tr.entry td:first-child").find((cell) => cell.textContent === name).click();
  return texts("#detail h2")[0];
}

// Opening a row far down takes the page a moment.
function openRow(name) {
  return new Promise((done) => {
    new MutationObserver(() => done(texts("#detail h2")[0])).observe(all("#detail")[0], { childList: true });
    clickRow(name);
  });
}

// How many of each kind of shape take up room on the screen.
const drawn = (...selectors) => selectors.map((selector) => all(selector).filter((node) => node.getBoundingClientRect().height > 0).length);
