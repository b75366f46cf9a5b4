// Light or dark: the system's choice, until the reader makes another.

const THEME = "banditd-theme";
const system = matchMedia("(prefers-color-scheme: dark)");

export function offerThemes(button) {
  const systems = () => (system.matches ? "dark" : "light");
  const other = () => ((localStorage.getItem(THEME) ?? systems()) === "dark" ? "light" : "dark");
  function apply() {
    document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
    button.textContent = other() === "dark" ? "Dark mode" : "Light mode";
  }
  button.addEventListener("click", () => {
    if (other() === systems()) localStorage.removeItem(THEME);
    else localStorage.setItem(THEME, other());
    apply();
  });
  system.addEventListener("change", apply);
  apply();
}
