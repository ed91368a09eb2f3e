// The page viewer's state, controls and keyboard shortcuts.

const LAYERS = Object.keys(layers);
const PAGE_FILTERS = {
  "Most uncertain first": () => true,
  "With labels to check": (page) => getPageIssues(page).length,
  "Sampled at random": (page) => page.reason === "random",
  "Unlabelled pages": (page) => page.split === "unlabelled",
  "Labelled pages": (page) => page.split === "labelled",
  "Test pages": (page) => page.split === "test",
};
const state = { listedPages: [], page: undefined, selected: undefined };

const getLayerCheckbox = (layer) => getElement(`layer-${layer}`);

function matchesFilters(region) {
  const label = getElement("class").value;
  return (!label || region.label === label) && region.score >= getElement("score").valueAsNumber;
}

const isRegionVisible = (region) => getLayerCheckbox(region.layer).checked && matchesFilters(region);

function isPageListed(page) {
  const query = getElement("search").value.trim().toLowerCase();
  const matchesQuery = (text) => text.toLowerCase().includes(query);
  return (
    PAGE_FILTERS[getElement("page-filter").value](page) &&
    (matchesQuery(page.name) || page.lines.some(([text]) => matchesQuery(text))) &&
    (!getElement("class").value || page.regions.some(isRegionVisible))
  );
}

function renderListItem(page) {
  const issueCount = getPageIssues(page).length;
  return createHtml(
    "li",
    { title: page.name, click: () => showPage(page) },
    createHtml("span", { class: "name" }, createHtml("bdi", {}, page.name)),
    createHtml("small", {}, page.split, issueCount > 0 && `, ${issueCount} to check`),
    createHtml("small", {}, page.uncertainty !== null && `uncertainty ${page.uncertainty.toFixed(1)}`),
  );
}

function applyFilters() {
  getElement("min-score").value = getElement("score").valueAsNumber.toFixed(2);
  getElement("viewport").classList.toggle("zoomed", getElement("zoom").checked);
  state.listedPages = pages.filter(isPageListed);
  getElement("list").replaceChildren(...state.listedPages.map(renderListItem));
  const page = state.listedPages.includes(state.page) ? state.page : state.listedPages[0];
  const keepsSelection = page === state.page && state.selected && isRegionVisible(state.selected);
  showPage(page, keepsSelection ? state.selected : undefined);
}

function showPage(page, selected) {
  state.page = page;
  [...getElement("list").children].forEach((item, index) => {
    const isCurrent = state.listedPages[index] === page;
    item.setAttribute("aria-current", isCurrent);
    if (isCurrent) scrollWithinPane(item, getElement("list"));
  });
  selectRegion(selected);
}

function selectRegion(region) {
  state.selected = region;
  const details = region ? renderRegionDetails(state.page, region) : state.page ? renderPageDetails(state.page) : [];
  getElement("details").replaceChildren(...details.flat().filter(Boolean));
  getElement("details").scrollTop = 0;
  updateViewport();
}

// The selected region is drawn and tagged even if the filters exclude it.
function updateViewport() {
  const { page, selected } = state;
  const viewport = getElement("viewport");
  if (!page) return viewport.replaceChildren(createHtml("p", { class: "muted" }, "No page matches these filters."));
  const getPriority = (region) => [region === selected, region.accepted, region.layer === "labels", true].indexOf(true);
  const visible = page.regions.filter((region) => region === selected || isRegionVisible(region));
  const tagged = visible.filter((region) => region === selected || getElement("names").checked);
  const element = renderPage(page, visible, selected);
  viewport.replaceChildren(element);
  positionTags(element, page, tagged.sort((a, b) => getPriority(a) - getPriority(b)));
  if (selected) scrollWithinPane(element.querySelector(".selected"), viewport);
}

// Scrolls only `pane`. scrollIntoView would also scroll the document.
function scrollWithinPane(element, pane) {
  const [inner, outer] = [element.getBoundingClientRect(), pane.getBoundingClientRect()];
  const computeOffset = (start, end) => Math.min(inner[start] - outer[start], 0) + Math.max(inner[end] - outer[end], 0);
  pane.scrollBy(computeOffset("left", "right"), computeOffset("top", "bottom"));
}

// Repeated clicks cycle through the regions under the pointer.
function handleViewportClick({ clientX, clientY }) {
  const ids = document.elementsFromPoint(clientX, clientY).flatMap((element) => element.dataset.id ?? []);
  // Accepted fused regions come first, because they have an explanation.
  const regions = ids.map((id) => findRegion(state.page, id)).sort((a, b) => Boolean(b.accepted) - Boolean(a.accepted));
  selectRegion(regions[(regions.indexOf(state.selected) + 1) % regions.length]);
}

function advancePage(offset) {
  const page = state.listedPages[state.listedPages.indexOf(state.page) + offset];
  if (page) showPage(page);
}

function advanceRegion(offset) {
  const regions = (state.page?.regions ?? []).filter(isRegionVisible).sort((a, b) => a.box[1] - b.box[1]);
  const index = regions.indexOf(state.selected);
  selectRegion(regions.at(index < 0 ? Math.min(offset, 0) : (index + offset) % regions.length));
}

const SHORTCUTS = {
  arrowleft: () => advancePage(-1),
  arrowright: () => advancePage(1),
  p: () => advanceRegion(-1),
  n: () => advanceRegion(1),
  t: () => getElement("names").click(),
  z: () => getElement("zoom").click(),
  escape: () => selectRegion(undefined),
  ...Object.fromEntries(LAYERS.map((layer, index) => [index + 1, () => getLayerCheckbox(layer).click()])),
};

function handleKeyDown(event) {
  const { top, bottom } = getElement("viewer").getBoundingClientRect();
  const isOffscreen = top > innerHeight || bottom < 0;
  const isEditing = event.target.matches("select, input:not([type=checkbox])");
  const action = SHORTCUTS[event.key.toLowerCase()];
  if (!action || isOffscreen || isEditing || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
}

function openInViewer(page, regionId) {
  getElement("class").value = getElement("search").value = "";
  getElement("page-filter").value = "With labels to check";
  getLayerCheckbox("labels").checked = getLayerCheckbox("fused").checked = true;
  applyFilters();
  showPage(page, findRegion(page, regionId));
  getElement("viewer").scrollIntoView();
}

function initializeViewer() {
  const regions = pages.flatMap((page) => page.regions);
  const presentLayers = new Set(regions.map((region) => region.layer));
  const defaultLayer = defaultLayers.find((layer) => presentLayers.has(layer));
  for (const layer of LAYERS) {
    const checkbox = createHtml("input", { type: "checkbox", id: `layer-${layer}` });
    checkbox.disabled = !presentLayers.has(layer);
    checkbox.checked = presentLayers.has(layer) && (layer === defaultLayer || layer === "labels");
    getElement("layers").append(createHtml("label", { class: `chip ${layer}` }, checkbox, titles[layer]));
  }
  const createOption = (value, text = value) => createHtml("option", { value }, text);
  const labels = [...new Set(regions.map((region) => region.label))].sort();
  getElement("class").append(createOption("", "all"), ...labels.map((label) => createOption(label)));
  const [defaultFilter, ...filters] = Object.keys(PAGE_FILTERS);
  getElement("page-filter").append(
    createOption(defaultFilter, presentLayers.has("fused") ? defaultFilter : "All pages"),
    ...filters.filter((name) => pages.some(PAGE_FILTERS[name])).map((name) => createOption(name)),
  );
  getElement("viewer").addEventListener("input", applyFilters);
  getElement("viewport").addEventListener("click", handleViewportClick);
  document.addEventListener("keydown", handleKeyDown);
  addEventListener("resize", updateViewport);
  applyFilters();
}
