const $ = (id) => document.getElementById(id);
const dialog = $("detail");

// The address names what is open, so that links and the back button work.
function route() {
  const template = $(location.hash.slice(1));
  if (template?.tagName !== "TEMPLATE") return dialog.close();
  $("content").replaceChildren(template.content.cloneNode(true));
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}

function filter() {
  const words = $("search").value.toLowerCase().split(/\s+/);
  const tag = $("filter").value;
  let shown = 0;
  for (const row of document.querySelectorAll("[data-tags]")) {
    const text = (row.dataset.words + " " + row.textContent).toLowerCase();
    row.hidden = !(words.every((word) => text.includes(word)) && (!tag || row.dataset.tags.split(" ").includes(tag)));
    shown += !row.hidden && row.matches("#matrix tr");
  }
  $("shown").textContent = `${shown} shown`;
}

addEventListener("hashchange", route);
addEventListener("input", filter);
dialog.addEventListener("click", (event) => event.target === dialog && dialog.close());
dialog.addEventListener("close", () => {
  if (!dialog.open && $(location.hash.slice(1))?.tagName === "TEMPLATE") history.pushState(null, "", "#");
});
route();
filter();
