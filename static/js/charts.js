// Draws the figures that the server put in the page, and again whenever they or the theme change.

const CONFIG = {
  responsive: true,
  displaylogo: false,
  showSendToCloud: false,
  showTips: false,
  doubleClick: "autosize",
  modeBarButtons: [["zoom2d", "pan2d", "autoScale2d", "toImage"]],
};
const drawn = new WeakMap();

// Plotly cannot read CSS variables, so the browser works each one out on a probe.
function withColours(json) {
  const probe = document.body.appendChild(document.createElement("span"));
  const resolve = (value) => {
    probe.style.color = value;
    return getComputedStyle(probe).color;
  };
  const colours = {};
  const resolved = json.replace(/(?<!\\)"(var\(--[\w-]+\))"/g, (_, value) => `"${(colours[value] ??= resolve(value))}"`);
  probe.remove();
  return resolved;
}

async function drawOne(chart) {
  const figure = document.getElementById(`${chart.id}-figure`);
  if (!figure) return; // it follows the page
  const json = withColours(figure.textContent);
  if (drawn.get(chart) === json) return;
  const isNew = !drawn.has(chart);
  drawn.set(chart, json);
  const { data, layout } = JSON.parse(json);
  chart.style.minHeight = `${layout.height}px`; // the error chart has more panels for some cases
  await Plotly.react(chart, data, layout, { ...CONFIG, displayModeBar: layout.xaxis.fixedrange ? false : "hover" });
  if (isNew) chart.on("plotly_click", ({ points: [point] }) => point.customdata && location.assign(point.customdata));
}

const draw = () => document.querySelectorAll(".chart[id]").forEach(drawOne);

draw();
document.addEventListener("refreshed", draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
