// Render a page and its regions as SVG.

// A tag's candidate positions, in order of preference: a corner of the box, and an offset in tag widths and heights.
const TAG_ANCHORS = [
  ["left", "top", -1, 0], ["right", "top", 0, 0], ["left", "top", 0, -1], ["right", "top", -1, -1],
  ["left", "bottom", 0, 0], ["right", "bottom", -1, 0],
];

const formatCaption = (region) =>
  region.layer === "labels" ? region.label : `${region.label} ${region.score.toFixed(2)}`;
const getCssClass = (region) => `${region.layer} ${region.accepted === false ? "unaccepted" : ""}`;

// Returns the page's image or, if it could not be rendered, its text lines at their coordinates.
function renderBackground(page) {
  const size = { width: page.width, height: page.height };
  if (page.image) return [createSvg("image", { href: page.image, preserveAspectRatio: "none", ...size })];
  const lines = page.lines.map(([text, x0, y0, x1, y1]) => {
    const geometry = { x: x0, y: y1, "font-size": y1 - y0, textLength: x1 - x0, lengthAdjust: "spacingAndGlyphs" };
    return createSvg("text", { class: "line", ...geometry }, text);
  });
  return [createSvg("rect", { class: "page-background", ...size }), ...lines];
}

function renderRegion(region, selected) {
  const [x0, y0, x1, y1] = region.box;
  const rings = region.rings ?? [[x0, y0, x1, y0, x1, y1, x0, y1]];
  const path = rings.map((ring) => `M${ring.join(" ")}Z`).join("");
  const cssClass = `region ${getCssClass(region)} ${region === selected ? "selected" : ""}`;
  return createSvg("path", { class: cssClass, d: path, "data-id": region.id });
}

// Smaller regions are drawn later, so that they receive clicks.
function renderPage(page, regions, selected) {
  const paths = regions
    .toSorted((a, b) => computeArea(b.box) - computeArea(a.box))
    .map((region) => renderRegion(region, selected));
  const drawing = createSvg("svg", { viewBox: `0 0 ${page.width} ${page.height}` }, renderBackground(page), paths);
  const element = createHtml("div", { class: "page" }, drawing);
  element.style.setProperty("--aspect", page.width / page.height);
  return element;
}

// Greedily puts each region's tag at the unoccupied anchor that occludes the least text. Earlier regions have priority.
function positionTags(element, page, regions) {
  const tags = regions.map((region) => createHtml("span", { class: `tag ${getCssClass(region)}` }, formatCaption(region)));
  element.append(...tags);
  const scale = element.clientWidth / page.width;
  const sizes = tags.map((tag) => [tag.offsetWidth, tag.offsetHeight]);
  const pageBox = [0, 0, element.clientWidth, element.clientHeight];
  const lineBoxes = page.lines.map(([, ...box]) => box.map((value) => value * scale));
  // Rounded to tenths of the tag's area, so that a small overlap does not override the order of the anchors.
  const computeOcclusion = (box) =>
    Math.round((10 * lineBoxes.reduce((sum, line) => sum + computeIntersection(box, line), 0)) / computeArea(box));
  const occupied = [];
  const isAvailable = (box) =>
    computeIntersection(box, pageBox) > 0.7 * computeArea(box) && occupied.every((other) => computeIou(box, other) < 0.03);
  regions.forEach((region, index) => {
    const [left, top, right, bottom] = region.box.map((value) => value * scale);
    const [edges, [width, height]] = [{ left, top, right, bottom }, sizes[index]];
    const [tagBox] = TAG_ANCHORS.map(([x, y, dx, dy]) => [edges[x] + dx * width, edges[y] + dy * height])
      .map(([x, y]) => [x, y, x + width, y + height])
      .filter(isAvailable)
      .sort((a, b) => computeOcclusion(a) - computeOcclusion(b));
    if (!tagBox) return tags[index].remove();
    occupied.push(tagBox);
    tags[index].style.translate = `${tagBox[0]}px ${tagBox[1]}px`;
  });
}

// Returns the page cropped to the regions' enclosing box, with a margin.
function renderCrop(page, regions) {
  const margin = 0.07 * Math.max(page.width, page.height);
  const [x0, y0, x1, y1] = [Math.min, Math.min, Math.max, Math.max].map((reduce, index) =>
    reduce(...regions.map((region) => region.box[index])));
  const viewBox = [x0 - margin, y0 - margin, x1 - x0 + 2 * margin, y1 - y0 + 2 * margin].join(" ");
  return createSvg("svg", { viewBox }, renderBackground(page), regions.map((region) => renderRegion(region)));
}
