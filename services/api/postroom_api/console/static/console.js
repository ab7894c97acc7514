// These are conveniences only. Every page works without them.

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.question;
  if (question && !window.confirm(question)) event.preventDefault();
});

// A double click would resend a mail twice.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("form button")) event.preventDefault();
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("#search input[type=search]");
  if (event.key !== "/" || !search || event.ctrlKey || event.metaKey || event.target.matches("input, textarea, select")) return;
  event.preventDefault();
  search.focus();
  search.select();
});

// On a phone the sections are one row that scrolls.
const sections = document.querySelector(".side nav");
const current = sections?.querySelector("[aria-current]");
if (current) sections.scrollLeft = current.offsetLeft - (sections.clientWidth - current.clientWidth) / 2;

// A message that is on its way changes within moments. The page refreshes itself until that is over.
async function follow(pause) {
  if (!document.querySelector("[data-live]")) return;
  await new Promise((resolve) => setTimeout(resolve, pause));
  const answer = await fetch(location.href).catch(() => null);
  const fresh = answer?.ok && new DOMParser().parseFromString(await answer.text(), "text/html").getElementById("message");
  if (!fresh) return;
  if (!fresh.querySelector("[data-live]")) document.getElementById("message").replaceWith(fresh);
  follow(Math.min(pause * 1.5, 5000));
}
follow(300);
