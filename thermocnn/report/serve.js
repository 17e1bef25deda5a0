"use strict";
const form = document.querySelector("form");
const fileInput = form.elements.files;

function submitFiles() {
  if (!fileInput.files.length) return;
  form.querySelector("[role=status]").textContent = "Scoring…";
  form.submit();
}

fileInput.addEventListener("change", submitFiles);
// Without these handlers, a file dropped beside the input would replace the page.
document.addEventListener("dragover", (event) => event.preventDefault());
document.addEventListener("drop", (event) => {
  event.preventDefault();
  fileInput.files = event.dataTransfer.files;
  submitFiles();
});
