// The page is complete without this script, which only adds the class filter.
const search = document.getElementById("search");
if (search) {
  const folded = (text) => text.normalize("NFC").toLowerCase();
  const rows = [...document.querySelectorAll(".heat tbody tr")];
  const names = rows.map((row) => folded(row.querySelector("bdi").textContent));
  search.hidden = false;
  search.addEventListener("input", (event) => {
    const wanted = folded(event.target.value.trim());
    rows.forEach((row, index) => (row.hidden = !names[index].includes(wanted)));
    const tail = document.getElementById("tail");
    tail.open = wanted !== "";
    tail.classList.toggle("filtered", wanted !== "");
    const found = rows.filter((row) => !row.hidden).length;
    search.querySelector("output").textContent = wanted ? `${found} of ${rows.length}` : "";
  });
}
