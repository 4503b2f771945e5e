// node validate.cjs SCHEMA FILE...: prints a line for each file. Here a field that the schema does not name is a fault.

const { readFileSync } = require("node:fs");
const Ajv = require("/opt/tools/typescript/node_modules/ajv/dist/2020");

const [schema, ...files] = process.argv.slice(2);
const closed = (_, value) => (value?.type === "object" ? { ...value, additionalProperties: false } : value);
const validate = new Ajv({ strictTypes: false }).compile(JSON.parse(readFileSync(schema), closed));
for (const file of files) {
  const isValid = validate(JSON.parse(readFileSync(file)));
  console.log(`${file}: ${isValid ? "valid" : JSON.stringify(validate.errors)}`);
  process.exitCode ||= isValid ? 0 : 1;
}
