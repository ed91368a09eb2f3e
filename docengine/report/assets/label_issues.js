// The cards of the "Labels to check" section.

const INITIAL_CARD_COUNT = 12;

function describeIssue({ kind, annotation, prediction }) {
  const predicted = prediction && `${prediction.label} (${prediction.score.toFixed(2)})`;
  return {
    "wrong class": `Labelled ${annotation?.label}, but predicted as ${predicted}.`,
    "misaligned box": `The label has a low IoU with the predicted ${predicted}.`,
    "empty box": `Labelled ${annotation?.label}, but the area is blank.`,
    duplicate: `Labelled ${annotation?.label}, with the same box as another label.`,
    missing: `Predicted as ${predicted}, but not labelled.`,
  }[kind];
}

function renderIssueCard(issue) {
  const page = pages.find((other) => other.id === issue.page);
  const regions = Object.entries({ fused: issue.prediction, labels: issue.annotation })
    .filter(([, region]) => region)
    .map(([layer, region]) => ({ ...region, layer }));
  const { id, box } = getIssueRegion(issue);
  const card = createHtml(
    "button",
    { type: "button", class: "card issue", click: () => openInViewer(page, id) },
    page && renderCrop(page, regions),
    createHtml("b", {}, issue.kind[0].toUpperCase() + issue.kind.slice(1)),
    createHtml("span", {}, describeIssue(issue)),
    createHtml("small", { class: "muted" }, issue.name, !page && `, at ${box.join(" ")} (not in the sample)`),
  );
  card.disabled = !page;
  return card;
}

function showIssues(count) {
  getElement("issues").replaceChildren(...labelIssues.slice(0, count).map(renderIssueCard));
  getElement("show-all").hidden = count >= labelIssues.length;
}

function initializeIssues() {
  getElement("show-all").addEventListener("click", () => showIssues(labelIssues.length));
  showIssues(INITIAL_CARD_COUNT);
}
