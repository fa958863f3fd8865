"use strict";

// The filters live in the address, so that a view can be linked to and gone back to.
function startFilters(form) {
  const fields = [...form.querySelectorAll("input, select")];
  const rows = [...document.querySelectorAll("tbody tr")];
  const texts = rows.map((row) => `${row.textContent} ${row.dataset.text ?? ""}`.toLowerCase());

  function matches(row, text, name, value) {
    if (name === "text") return value.toLowerCase().split(/\s+/).every((word) => text.includes(word));
    if (name === "public") return "public" in row.dataset;
    return name === "all" || row.dataset[name].split("|").includes(value);
  }

  function apply() {
    const chosen = new URLSearchParams(new FormData(form));
    const wanted = [...chosen].filter(([, value]) => value);
    const unlistedToo = chosen.has("all") || chosen.get("status");
    let shown = 0;
    rows.forEach((row, index) => {
      const visible = (unlistedToo || !("unlisted" in row.dataset))
        && wanted.every(([name, value]) => matches(row, texts[index], name, value));
      row.hidden = !visible;
      shown += visible ? 1 : 0;
    });
    form.querySelector("output").textContent = `${shown.toLocaleString("en")} shown`;
    return new URLSearchParams(wanted);
  }

  function readAddress() {
    const given = new URLSearchParams(location.hash.slice(1));
    for (const field of fields) {
      if (field.type === "checkbox") field.checked = given.has(field.name);
      else field.value = given.get(field.name) ?? "";
    }
    apply();
  }

  form.addEventListener("input", () => history.replaceState(null, "", `#${apply()}`));
  form.addEventListener("submit", (event) => event.preventDefault());
  window.addEventListener("hashchange", readAddress);
  readAddress();
}

async function copyScript(event) {
  const script = document.getElementById("script");
  try {
    await navigator.clipboard.writeText(script.textContent);
    event.target.textContent = "Copied";
  } catch {
    // A page that is served over plain HTTP has no clipboard.
    getSelection().selectAllChildren(script);
    event.target.textContent = "Selected: press Ctrl-C";
  }
}

document.querySelectorAll("#filters").forEach(startFilters);
document.getElementById("copy")?.addEventListener("click", copyScript);
