document.addEventListener("input", ({ target }) => {
  target.closest(".stage")?.style.setProperty("--divider", `${target.value}%`);
});
document.addEventListener("click", ({ target }) => {
  if (!target.dataset.toggle) return;
  const slider = target.closest(".slider");
  // 1:1 means one pixel of the image on one pixel of the screen.
  slider.style.setProperty("--density", devicePixelRatio);
  target.setAttribute("aria-pressed", slider.classList.toggle(target.dataset.toggle));
});
