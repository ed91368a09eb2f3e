// The report's data, DOM builders and box geometry. html.py concatenates the scripts into one module, this one first.
// Text from the workspace is untrusted: it enters the document only as text nodes and attribute values.

const { titles, layers, defaultLayers, pages, labelIssues } = JSON.parse(document.getElementById("data").textContent);

const getElement = (id) => document.getElementById(id);
const findRegion = (page, id) => page.regions.find((region) => region.id === id);
const getPageIssues = (page) => labelIssues.filter((issue) => issue.page === page.id);
const getIssueRegion = (issue) => issue.annotation ?? issue.prediction;

// An attribute whose value is a function becomes an event listener. Falsy children are skipped.
function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat().filter(Boolean));
  return element;
}

const createHtml = (tag, attributes = {}, ...children) =>
  populateElement(document.createElement(tag), attributes, children);
const createSvg = (tag, attributes = {}, ...children) =>
  populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const computeArea = ([x0, y0, x1, y1]) => Math.max(x1 - x0, 0) * Math.max(y1 - y0, 0);
const computeIntersection = (a, b) =>
  computeArea([Math.max(a[0], b[0]), Math.max(a[1], b[1]), Math.min(a[2], b[2]), Math.min(a[3], b[3])]);

function computeIou(a, b) {
  const intersection = computeIntersection(a, b);
  return intersection / (computeArea(a) + computeArea(b) - intersection);
}
