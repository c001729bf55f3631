"use strict";
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

for (const control of all("input[type=range]")) {
  const article = control.closest("article");
  control.addEventListener("input", () => {
    for (const answer of all("[data-budget]", article)) {
      answer.hidden = answer.dataset.budget !== control.value;
    }
    for (const marker of all(".marker", article)) {
      const moves = JSON.parse(marker.closest("figure").dataset.moves);
      marker.querySelector("use").setAttribute("transform", `translate(${moves[control.value]})`);
    }
  });
}

const tabs = all("[role=tab]");
function show(chosen) {
  all("article").forEach((article, index) => {
    article.hidden = index !== chosen;
    tabs[index].setAttribute("aria-selected", index === chosen);
  });
}
tabs.forEach((tab, index) => tab.addEventListener("click", () => show(index)));
if (tabs.length) show(0);

// A browser's own tooltip is slow to come, and never comes on a touch screen.
const tooltip = document.getElementById("tooltip");
document.addEventListener("pointerover", (event) => {
  const point = event.target.closest(".tip");
  tooltip.hidden = !point;
  if (!point) return;
  const title = point.querySelector("title");
  point.dataset.tip ??= title.textContent;
  title?.remove();
  tooltip.textContent = point.dataset.tip;
  tooltip.style.left = "0";
  const room = document.documentElement.clientWidth - tooltip.offsetWidth - 8;
  tooltip.style.left = `${Math.max(0, Math.min(event.pageX + 12, room))}px`;
  tooltip.style.top = `${event.pageY + 14}px`;
});
