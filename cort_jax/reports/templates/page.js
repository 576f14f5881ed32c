document.addEventListener("change", ({ target }) => {
  for (const token of target.closest(".explained").querySelectorAll(".token")) {
    token.style.setProperty("--shade", token.dataset.shades.split(" ")[target.value]);
  }
});

const numbers = document.getElementById("numbers");
if (numbers) {
  document.addEventListener("mousemove", ({ target, clientX, clientY }) => {
    numbers.hidden = !target.dataset?.numbers;
    if (numbers.hidden) return;
    numbers.textContent = target.dataset.numbers;
    const above = clientY + 20 + numbers.offsetHeight > innerHeight;
    numbers.style.left = `${Math.min(clientX + 12, innerWidth - numbers.offsetWidth - 20)}px`;
    numbers.style.top = `${above ? Math.max(0, clientY - 12 - numbers.offsetHeight) : clientY + 20}px`;
  });
}
