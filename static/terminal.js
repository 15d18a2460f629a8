// A sandbox's terminal. Binary messages carry its bytes both ways, and a text message its size.
/* global FitAddon, Terminal, updatePage */
"use strict";

const terminalBox = document.getElementById("terminal");
const terminal = new Terminal({
  fontFamily: getComputedStyle(terminalBox).getPropertyValue("--mono"), fontSize: 13, scrollback: 5000,
  theme: { background: "#0e1114", foreground: "#e5e9ed" }, minimumContrastRatio: 4.5,
  // What the sandbox prints is not a way to send the person somewhere.
  linkHandler: { activate() {} },
});
const fit = new FitAddon.FitAddon();
let socket;

const sendToShell = (message) => socket?.readyState === WebSocket.OPEN && socket.send(message);
const sendSize = () => sendToShell(JSON.stringify({ columns: terminal.cols, rows: terminal.rows }));

function openShell() {
  const own = (socket = new WebSocket(terminalBox.dataset.url));
  own.binaryType = "arraybuffer";
  own.onopen = sendSize;
  let behind = 0;
  own.onmessage = ({ data }) => {
    if (typeof data === "string") return terminal.writeln(`\r\n${data}`);
    // Each piece is acknowledged once it is drawn, so that a flood waits in the sandbox and Ctrl-C gets through.
    terminal.write(new Uint8Array(data), () => {
      if ((behind += data.byteLength) < 1 << 15 || own !== socket) return;
      own.send(JSON.stringify({ drawn: behind }));
      behind = 0;
    });
  };
  own.onclose = () => {
    socket = null;
    terminal.writeln("\r\nThe terminal is closed. Press Enter to open another.");
  };
}

terminal.loadAddon(fit);
terminal.open(terminalBox);
new ResizeObserver(() => fit.fit()).observe(terminalBox);
terminal.onResize(sendSize);
terminal.onData((text) => {
  if (!socket && text === "\r") return openShell();
  const bytes = new TextEncoder().encode(text);
  for (let at = 0; at < bytes.length; at += 1 << 15) sendToShell(bytes.subarray(at, at + (1 << 15)));
});
// Tab belongs to the shell, so Shift-Tab is the keyboard's way out.
terminal.attachCustomKeyEventHandler(({ key, shiftKey }) => !(key === "Tab" && shiftKey));
fit.fit();
openShell();

document.addEventListener("change", async ({ target }) => {
  // That mode takes no text from an input method, so it is not the default.
  if (target.id === "screen-reader") terminal.options.screenReaderMode = target.checked;
  if (target.id !== "upload-file") return;
  const status = document.getElementById("upload-status");
  for (const file of [...target.files]) {
    status.textContent = `Uploading ${file.name}…`;
    const address = `${target.dataset.url}?path=${encodeURIComponent(`${target.dataset.folder}/${file.name}`)}`;
    const reply = await fetch(address, { method: "POST", body: file, headers: { "HX-Request": "true" } }).catch(() => null);
    status.textContent = reply?.ok ? `${file.name} is uploaded.` : `${file.name} was not uploaded. ${(await reply?.text()) ?? "Bulkhead is not answering."}`;
    if (!reply?.ok) break;
  }
  target.value = "";
  await updatePage();
});
