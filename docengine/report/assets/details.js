// The details panel: a summary of the page, or the explanation of the selected region.

const renderHeading = (text) => createHtml("h4", {}, text);
const renderLegend = (layer) => createHtml("span", { class: `legend ${layer}` }, titles[layer]);
const renderDefinitions = (pairs) =>
  createHtml("dl", {}, pairs.flatMap(([name, value]) => [createHtml("dt", {}, name), createHtml("dd", {}, value)]));

function renderTable(headers, rows, firstNumericColumn) {
  const renderRow = (tag, cells) =>
    createHtml("tr", {}, cells.map((cell, index) => createHtml(tag, index >= firstNumericColumn ? { class: "number" } : {}, cell)));
  const body = createHtml("tbody", {}, rows.map((row) => renderRow("td", row)));
  return createHtml("table", {}, createHtml("thead", {}, renderRow("th", headers)), body);
}

// Returns plain text if the region is absent: the report omits those with the lowest scores.
function renderRegionLink(page, id, text) {
  const region = findRegion(page, id);
  return region ? createHtml("button", { class: "link", click: () => selectRegion(region) }, text) : text;
}

function renderPageDetails(page) {
  const counts = LAYERS
    .map((layer) => [layer, page.regions.filter((region) => region.layer === layer)])
    .filter(([, regions]) => regions.length)
    .map(([layer, regions]) => [renderLegend(layer), `${regions.filter(matchesFilters).length}`]);
  const uncertainty = page.uncertainty === null ? "" : `, uncertainty ${page.uncertainty.toFixed(1)}`;
  const alerts = getPageIssues(page).map((issue) =>
    createHtml("p", { class: "alert" }, renderRegionLink(page, getIssueRegion(issue).id, issue.kind), ": ", describeIssue(issue)));
  return [
    createHtml("h3", {}, page.name),
    createHtml("p", { class: "muted" }, `${page.split}${uncertainty}, ${page.width} × ${page.height}`),
    page.error && createHtml("p", { class: "alert" }, `No image: ${page.error}`),
    alerts,
    counts.length > 0 && [renderHeading("Regions that match the filters"), renderTable(["layer", "regions"], counts, 1)],
    renderHeading("How to use"),
    getElement("shortcuts").content.cloneNode(true),
  ];
}

function renderRegionDetails(page, region) {
  const { explanation, layer } = region;
  const text = region.lines.map((index) => page.lines[index][0]).join(" ");
  const alerts = getPageIssues(page)
    .filter((issue) => getIssueRegion(issue).id === region.id)
    .map((issue) => createHtml("p", { class: "alert" }, describeIssue(issue)));
  const overlapping = page.regions
    .filter((other) => other !== region && computeIou(other.box, region.box) >= 0.5)
    .map((other) => [
      renderLegend(other.layer),
      renderRegionLink(page, other.id, formatCaption(other)),
      computeIou(other.box, region.box).toFixed(2),
    ]);
  const isInSample = layer === "student" && page.split === "labelled";
  return [
    createHtml("h3", {}, createHtml("span", { class: `tag ${layer}` }, titles[layer]), formatCaption(region)),
    createHtml("p", { id: "decision" }, explanation?.decision ?? layers[layer].description, isInSample && " It was trained on this page."),
    alerts,
    renderHeading("Text inside"),
    text ? createHtml("blockquote", { dir: "auto" }, text) : createHtml("p", { class: "muted" }, "None."),
    explanation ? renderExplanation(page, explanation) : renderChildren(page, region),
    overlapping.length > 0 && [renderHeading("Overlapping regions"), renderTable(["layer", "region", "IoU"], overlapping, 2)],
    renderHeading("Record"),
    renderDefinitions([["id", region.id], ["box", explanation?.box ?? region.box.join(" ")]]),
  ];
}

function renderExplanation(page, explanation) {
  const parents = explanation.parents.map(([source, label, score, weight, , id]) => [
    renderLegend(source), renderRegionLink(page, id, label), score, weight,
  ]);
  const inside = explanation.accepted_inside.map(([id, label, probability]) => [renderRegionLink(page, id, label), probability]);
  return [
    renderHeading("Parents"),
    renderTable(["source", "class", "score", "weight"], parents, 2),
    renderHeading(`Calculation, by the method ${explanation.method}`),
    renderDefinitions(explanation.steps),
    renderTable(["term", "value", "weight", "product"], explanation.terms, 1),
    ...(inside.length ? [renderHeading("Accepted inside it"), renderTable(["class", "probability"], inside, 1)] : []),
  ];
}

// Lists the fused regions that have `region` as a parent.
function renderChildren(page, region) {
  const rows = page.regions
    .filter((other) => other.explanation?.parents.some((parent) => parent.at(-1) === region.id))
    .map((other) => [renderRegionLink(page, other.id, formatCaption(other)), other.accepted ? "accepted" : "not accepted"]);
  return rows.length > 0 && [renderHeading("Parent of"), renderTable(["fused region", "decision"], rows, 2)];
}
