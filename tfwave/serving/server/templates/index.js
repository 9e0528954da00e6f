const fileInput = document.getElementById("file");
const settings = document.getElementById("settings");
const statusLine = document.getElementById("status");
const result = document.getElementById("result");
let selectedFile, pendingRequest, downloadUrl;
let isChromaStrengthSet = false;

function showStatus(text, isError = false) {
  statusLine.textContent = text;
  statusLine.className = isError ? "error" : "muted";
}

function showSettingValues() {
  for (const input of settings.querySelectorAll("[type=range]")) {
    input.parentElement.querySelector("output").value = input.valueAsNumber.toFixed(2);
  }
}

function showResult(form) {
  // Keep the divider, the toggles and the scroll position, so that two settings can be compared.
  const pressed = [...result.querySelectorAll("[aria-pressed=true]")].map((button) => button.dataset.toggle);
  const dividers = [...result.querySelectorAll(".stage input")].map((input) => input.value);
  const { scrollLeft = 0 } = result.querySelector(".window") ?? {};
  // The server has escaped every value in this fragment.
  result.innerHTML = form.get("html");
  for (const name of pressed) result.querySelector(`[data-toggle=${name}]`)?.click();
  result.querySelectorAll(".stage input").forEach((input, index) => {
    input.value = dividers[index] ?? input.value;
    input.dispatchEvent(new Event("input", { bubbles: true }));
  });
  result.querySelector(".window")?.scrollTo(scrollLeft, 0);
  URL.revokeObjectURL(downloadUrl);
  document.getElementById("download").href = downloadUrl = URL.createObjectURL(form.get("file"));
}

async function denoiseFile() {
  if (!selectedFile) return;
  pendingRequest?.abort();
  const { signal } = (pendingRequest = new AbortController());
  const query = new URLSearchParams([...new FormData(settings)].filter(([, value]) => value));
  if (!isChromaStrengthSet) query.delete("chroma_strength");
  query.set("name", selectedFile.name);
  query.set("preview", "true");
  showStatus("Denoising…");
  result.ariaBusy = "true";
  try {
    const { maxBytes } = fileInput.dataset;
    if (selectedFile.size > maxBytes) throw new Error(`the file is above the limit of ${maxBytes} bytes`);
    const response = await fetch(`denoise?${query}`, { method: "POST", body: selectedFile, signal });
    if (!response.ok) {
      const { error } = await response.json().catch(() => ({ error: `HTTP status ${response.status}` }));
      throw new Error(error);
    }
    const form = await response.formData();
    signal.throwIfAborted();
    showResult(form);
    showStatus("");
  } catch (error) {
    if (signal.aborted) return;
    result.replaceChildren();
    showStatus(`${selectedFile.name}: ${error.message}`, true);
  }
  result.ariaBusy = "false";
}

function selectFile(file) {
  if (!file) return;
  selectedFile = file;
  document.getElementById("name").textContent = file.name;
  result.replaceChildren();
  denoiseFile();
}

fileInput.addEventListener("change", () => {
  selectFile(fileInput.files[0]);
  // Otherwise choosing the same file again fires no event.
  fileInput.value = "";
});
settings.addEventListener("input", ({ target }) => {
  // As in the command, the chroma strength follows the strength until it is set.
  const { strength, chroma_strength: chromaStrength } = settings.elements;
  isChromaStrengthSet ||= target === chromaStrength;
  if (!isChromaStrengthSet) chromaStrength.value = strength.value;
  showSettingValues();
});
settings.addEventListener("change", denoiseFile);
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop") selectFile(event.dataTransfer.files[0]);
  });
}
showSettingValues();
