const talk = document.getElementById("talk");
const form = document.getElementById("ask");
let conversation;

function add(parent, tag, textContent = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent, className }));
}

function show(card, event) {
  if ("code" in event) add(card, "pre", event.code, "code");
  if (event.output) add(card, "pre", event.output, "output soft");
  for (const plot of event.plots ?? []) {
    Object.assign(add(card, "img"), { src: `data:image/png;base64,${plot}`, alt: "A plot that the code drew" });
  }
  if ("answer" in event) add(card, "p", event.answer, "answer");
  if ("error" in event) add(card, "p", event.error, "note");
}

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece; !(piece = await reader.read()).done; ) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
  if (rest) yield JSON.parse(rest);
}

async function post(title, url, body) {
  const card = add(talk, "section", "", "busy");
  add(card, "h2", title);
  for (const control of form.elements) control.disabled = true;
  try {
    for await (const event of events(await fetch(url, { method: "POST", body }))) {
      conversation = event.conversation ?? conversation;
      show(card, event);
    }
  } catch (error) {
    show(card, { error: `The viewer did not answer: ${error.message}` });
  }
  card.className = "";
  for (const control of form.elements) control.disabled = !conversation;
  if (conversation) form.question.placeholder = "Ask about the table";
  form.question.focus();
}

document.getElementById("table").addEventListener("change", ({ target: { files: [file] } }) => {
  if (!file) return;
  talk.replaceChildren();
  conversation = undefined;
  post(file.name, `/playground/table?${new URLSearchParams({ name: file.name })}`, file);
});

form.addEventListener("submit", (event) => {
  event.preventDefault();
  const question = form.question.value;
  form.reset();
  post(question, "/playground/ask", new URLSearchParams({ conversation, question }));
});
