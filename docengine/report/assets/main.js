// The entry point. html.py concatenates it last.

function initializeTabs(tabs) {
  const [buttons, panels] = [".tab-bar button", ".panel"].map((selector) => [...tabs.querySelectorAll(selector)]);
  for (const clicked of buttons) {
    clicked.addEventListener("click", () =>
      buttons.forEach((button, index) => {
        button.setAttribute("aria-pressed", button === clicked);
        panels[index].hidden = button !== clicked;
      }));
  }
}

document.querySelectorAll(".tabs").forEach(initializeTabs);
if (pages.length) initializeViewer();
if (labelIssues.length) initializeIssues();
