// The parts of the page that are text: each run's summary, its jobs and its settings.

function table(headings, rows) {
  const row = (tag, cells) =>
    html(
      "tr",
      {},
      cells.map((cell) => html(tag, {}, cell)),
    );
  return html(
    "table",
    {},
    row("th", headings),
    rows.map((cells) => row("td", cells)),
  );
}

const runName = (run) => [swatch(run.colour), run.name];
const layoutOf = (job) => `${plural(job.stages, "stage")} × ${plural(job.replicas, "replica")}`;

function describeRun(run) {
  const setting = (key) => run.settings.get(key);
  return [
    setting("model.num_layers") &&
      `${setting("model.type") ?? "model"}, ${setting("model.num_layers")} × ${setting("model.hidden_size")}`,
    run.jobs.length > 0 && layoutOf(run.jobs.at(-1)),
    setting("pipeline.schedule"),
  ]
    .filter(Boolean)
    .join(" · ");
}

function latestLoss(run, name) {
  const loss = run.series.get(name)?.latest;
  if (loss === null) return "not finite";
  return loss >= 0.01 && loss < 1000 ? loss.toFixed(4) : formatNumber(loss);
}

function stepReached(run) {
  const planned = Number(run.settings.get("train_steps"));
  return [
    formatCount(run.lastStep),
    planned > run.lastStep && html("small", {}, ` of ${formatCount(planned)}`),
  ];
}

const FIGURES = Object.entries({
  Step: stepReached,
  Loss: (run) => latestLoss(run, "loss"),
  "Validation loss": (run) => latestLoss(run, "validation_loss"),
  "Tokens/s, median": (run) => formatNumber(median(run.series.get("tokens_per_second")?.buckets ?? []), 3),
  "Time in steps": (run) => formatDuration(run.series.get("seconds")?.latest),
  Restarts: (run) => (run.jobs.length > 0 ? formatCount(run.jobs.filter(isRestart).length) : "–"),
});

// A wide page names the figures here, and a narrow one in each run's summary.
const summaryTitles = (folder) =>
  html(
    "div",
    { class: "run titles" },
    note(folder ? `Runs in ${folder}` : "Runs"),
    FIGURES.map(([title]) => note(title)),
  );

function runSummary(run, toggle, highlight) {
  const checkbox = html("input", { type: "checkbox", checked: "" });
  checkbox.onchange = () => toggle(run, checkbox.checked);
  const label = html("label", {}, checkbox, run.name);
  label.onpointerenter = (event) => event.pointerType === "mouse" && highlight(run);
  label.onpointerleave = () => highlight(null);
  return html(
    "div",
    { class: "run", style: coloured(run.colour) },
    html("div", { class: "name" }, label, note(describeRun(run))),
    FIGURES.map(([title, figure]) =>
      html("div", { class: "figure" }, note(title), html("b", {}, figure(run))),
    ),
  );
}

const isRestart = (job, at) => at > 0 || job.step > 0;

function describeEnd(job, next) {
  if (job.lastStep === null) return next ? "killed, or failed" : "running, killed, or failed";
  return `at step ${formatCount(job.lastStep)}${next?.step < job.lastStep ? ", then rolled back" : ""}`;
}

function jobsTable(runs) {
  const when = (job) =>
    new Date(1000 * job.started).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const rowsOf = (run) =>
    run.jobs.length === 0
      ? [[runName(run), "not recorded", "", "", ""]]
      : run.jobs.map((job, at) => [
          runName(run),
          when(job),
          formatCount(job.step + 1),
          layoutOf(job),
          describeEnd(job, run.jobs[at + 1]),
        ]);
  return table(["Run", "Started", "First step", "Layout", "Ended"], runs.flatMap(rowsOf));
}

// A config's values as text, by dotted key. Empty if it is not JSON.
function flatSettings(text) {
  const flat = new Map();
  const visit = (value, path) => {
    if (value?.constructor !== Object)
      flat.set(path.join("."), typeof value === "string" ? value : JSON.stringify(value));
    else for (const [key, inner] of Object.entries(value)) visit(inner, [...path, key]);
  };
  try {
    visit(JSON.parse(text), []);
  } catch {
    flat.clear();
  }
  return flat;
}

function settingsTables(allRuns) {
  const runs = allRuns.filter((run) => run.settings.size > 0);
  const keys = [...new Set(runs.flatMap((run) => [...run.settings.keys()]))];
  const differs = (key) => key !== "output_dir" && new Set(runs.map((run) => run.settings.get(key))).size > 1;
  const section = (title, shown, attributes) =>
    shown.length > 0 &&
    html(
      "details",
      attributes,
      html("summary", {}, title),
      html(
        "div",
        { class: "scrolls" },
        table(
          ["Key", ...runs.map(runName)],
          shown.map((key) => [key, ...runs.map((run) => run.settings.get(key) ?? "–")]),
        ),
      ),
    );
  return [
    section("Settings that differ", keys.filter(differs), { open: "" }),
    section("All settings", keys, {}),
  ];
}
