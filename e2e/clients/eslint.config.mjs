// make lint runs this from the top of the repository, on all of its JavaScript and TypeScript.
import js from "@eslint/js";
import globals from "globals";
import typescript from "typescript-eslint";

export default [
  js.configs.recommended,
  { rules: { "no-unused-vars": ["error", { varsIgnorePattern: "^_$" }] } },
  ...typescript.config({ files: ["**/*.ts"], extends: [typescript.configs.recommended] }),
  { ignores: ["static/**"], languageOptions: { globals: globals.node } },
  { files: ["**/*.js"], ignores: ["static/**"], languageOptions: { sourceType: "commonjs" } },
  { files: ["static/**"], languageOptions: { sourceType: "script", globals: { ...globals.browser, htmx: "readonly", uPlot: "readonly" } } },
];
