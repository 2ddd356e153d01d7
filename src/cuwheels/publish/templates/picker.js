const byId = (id) => document.getElementById(id);
const { choices, installers } = JSON.parse(byId("data").textContent);
const unticked = new Set();

// Each list offers only what exists with the choices to its left.
function chosen() {
  let left = choices;
  for (const key of ["platform", "torch", "cuda", "python", "index"]) {
    const select = byId(key), before = select.value;
    const values = [...new Set(left.map((choice) => choice[key]))];
    if (key !== "index") values.sort((a, b) => b.localeCompare(a, "en", { numeric: true }));
    select.replaceChildren(...values.map((value) => new Option(value)));
    select.value = values.includes(before) ? before : values[0];
    left = left.filter((choice) => choice[key] === select.value);
  }
  for (const key of ["platform", "index"]) byId(key).parentElement.hidden = byId(key).length < 2;
  return left[0];
}

function checkbox(wheel, gpu) {
  const served = gpu && wheel.gpus ? wheel.gpus[gpu] : "yes";
  const label = document.createElement("label"), box = document.createElement("input");
  Object.assign(box, { type: "checkbox", name: wheel.project, value: wheel.argument });
  box.disabled = !served;
  box.checked = Boolean(served) && !unticked.has(wheel.project);
  const remark = served === "yes" ? "" : ` (${served || "no kernels for this GPU"})`;
  label.append(box, ` ${wheel.project} ${wheel.version}${remark}`);
  return label;
}

function update(event) {
  const choice = chosen(), installer = byId("installer").value, box = event?.target;
  if (box?.type === "checkbox") unticked[box.checked ? "delete" : "add"](box.name);
  else byId("wheels").replaceChildren(...choice.wheels.map((w) => checkbox(w, byId("gpu").value)));
  const wheels = [...byId("wheels").querySelectorAll(":checked")].map((each) => each.value);
  const second = wheels.length ? [installers[installer], ...wheels, choice.options].join(" ") : "";
  byId("command").textContent = [choice.first[installer], second.trim()].filter(Boolean).join("\n");
  byId("needs").textContent = choice.driver ? `Needs NVIDIA driver ${choice.driver} or newer.` : "";
  byId("copy").textContent = "Copy";
}

async function copy() {
  try {
    await navigator.clipboard.writeText(byId("command").textContent);
    byId("copy").textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(byId("command"));  // only https pages may use the clipboard
    byId("copy").textContent = "Selected: press Ctrl-C";
  }
}

if (choices.length) {
  byId("picker").hidden = false;
  byId("picker").addEventListener("change", update);
  byId("copy").addEventListener("click", copy);
  update();
}
