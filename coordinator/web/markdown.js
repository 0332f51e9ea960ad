// The Markdown that models mostly write, as elements. HTML, links and images stay the text that they
// are, so an answer can neither run anything nor make the browser fetch anything.
import { element } from "./dom.js";

const SPAN = /`([^`\n]+)`|\*\*([^\s*][^*\n]*)\*\*|(?<![\w*])\*([^\s*](?:[^*\n]*[^\s*])?)\*(?!\w)/g;
const FENCE = /^(\s*)(`{3,})[^`]*$/;
const HEADING = /^#{1,6} +(.*)/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)]) +(.*)/;
const TABLE_RULE = /^\|[ :|]*-[-:| ]*$/;

export function spans(text) {
  const nodes = [];
  let at = 0;
  for (const match of text.matchAll(SPAN)) {
    const [whole, code, strong, emphasis] = match;
    nodes.push(text.slice(at, match.index));
    if (code) nodes.push(element("code", "", code));
    else nodes.push(element(strong ? "strong" : "em", "", ...spans(strong ?? emphasis)));
    at = match.index + whole.length;
  }
  return [...nodes, text.slice(at)];
}

// Each reader takes its block from the front of `lines`.

function takeWhile(lines, belongs) {
  const end = lines.findIndex((line) => !belongs(line));
  return lines.splice(0, end < 0 ? lines.length : end);
}

function readCode(lines) {
  const [, indent, fence] = FENCE.exec(lines.shift());
  const code = takeWhile(lines, (line) => !line.trimStart().startsWith(fence));
  lines.shift();
  const flush = code.map((line) => line.startsWith(indent) ? line.slice(indent.length) : line);
  return element("pre", "", flush.join("\n"));
}

function readHeading(lines) {
  return element("h3", "", ...spans(HEADING.exec(lines.shift())[1]));
}

function readList(lines) {
  const [, indent, first] = ITEM.exec(lines[0]);
  const list = element(first ? "ol" : "ul", "");
  for (let item; (item = ITEM.exec(lines[0] ?? "")) && item[1].length >= indent.length;) {
    if (item[1].length > indent.length) {
      list.lastChild.append(readList(lines));
      continue;
    }
    if (!item[2] !== !first) break;
    lines.shift();
    list.append(element("li", "", ...spans(item[3])));
    if (first) list.lastChild.value = Number(item[2]);
  }
  return list;
}

function readTable(lines) {
  const [head, , ...body] = takeWhile(lines, (line) => line.startsWith("|"));
  const row = (tag, line) => {
    const cells = line.trim().replace(/^\||\|$/g, "").split(/(?<!\\)\|/);
    const texts = cells.map((cell) => cell.trim().replaceAll("\\|", "|"));
    return element("tr", "", ...texts.map((text) => element(tag, "", ...spans(text))));
  };
  return element("table", "", row("th", head), ...body.map((line) => row("td", line)));
}

function readerFor(lines) {
  if (FENCE.test(lines[0])) return readCode;
  if (HEADING.test(lines[0])) return readHeading;
  if (ITEM.test(lines[0])) return readList;
  if (lines[0].startsWith("|") && TABLE_RULE.test(lines[1] ?? "")) return readTable;
  return null;
}

function readParagraph(lines) {
  const own = [lines.shift()];
  while (lines[0]?.trim() && !readerFor(lines)) own.push(lines.shift());
  return element("p", "", ...spans(own.join("\n")));
}

export function blocks(text) {
  const lines = text.split(/\r?\n/);
  const made = [];
  while (lines.length) {
    if (lines[0].trim()) made.push((readerFor(lines) ?? readParagraph)(lines));
    else lines.shift();
  }
  return made;
}
