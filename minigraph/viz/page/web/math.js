// Formulas as MathML, from the nested lists that notation.py makes.

function mathElement(tag, ...children) {
  const element = document.createElementNS("http://www.w3.org/1998/Math/MathML", tag);
  element.append(...children);
  return element;
}

const inParentheses = (inner, left = "(", right = ")") => ["mrow", ["mo", left], inner, ["mo", right]];

// "-1.5e-07" is set as −1.5·10⁻⁷. As an operand, that needs parentheses.
function numberMath(text, isOperand) {
  const [digits, power] = text.split(/e(?=[-+])/), set = (x) => ["mn", x.replace("-", "−").replace("inf", "∞")];
  const number = power ? ["mrow", set(digits), ["mo", "·"], ["msup", set("10"), set(String(Number(power)))]] : set(digits);
  return isOperand && (power || text.startsWith("-")) ? inParentheses(number) : number;
}

// An array stands in a formula whole if it is tiny, and otherwise by its shape.
function arrayMath({ sizes, brief, cells }, isOperand) {
  if (!sizes.length) return numberMath(brief, isOperand);
  if (sizes.length > 2 || !cells || countOf(sizes) > 4) return ["mtext", `⟨${sizes.join("×")}⟩`];
  const rows = cells.map((row) => ["mtr", ...row.map((text) => ["mtd", numberMath(text)])]);
  return inParentheses(["mtable", ...rows], "[", "]");
}

// `gap` gives the array for a gap's number.
function typeset(formula, gap) {
  const build = (item) => {
    if (typeof item === "string") return item;
    const [tag, ...children] = item;
    if (tag === "value") return build(arrayMath(gap(children[0]), children[1]));
    if (tag === "range") return build(["mrow", arrayMath(gap(children[0])), ["mtext", ` ${gap(children[0]).text}`]]);
    if (tag === "number") return build(numberMath(children[0]));
    const element = mathElement(tag, ...children.map(build));
    // Brackets grow only around something tall. Else the font's widest form would be taken.
    if (tag === "mrow" && children[0]?.[0] === "mo" && !element.querySelector("mfrac, mtable, munder")) {
      for (const sign of [element.firstChild, element.lastChild]) sign.setAttribute("stretchy", "false");
    }
    return element;
  };
  // A browser breaks no line inside a formula, so each side and term is one of its own.
  const pieces = [[]];
  for (const part of topParts(formula)) {
    if (part[0] === "mo" && "=+−".includes(part[1])) pieces.push([["mrow"]]); // the empty row keeps the sign's spacing
    if (part[0] === "mtext" && part[1].startsWith(", ")) pieces.push([]);
    pieces.at(-1).push(part);
  }
  return html("span", "formula", ...pieces.map((parts) => {
    const element = build(["math", ...parts]);
    element.setAttribute("displaystyle", "true");
    return element;
  }));
}

function topParts(formula) {
  const isOpenRow = formula[0] === "mrow" && formula[1]?.[0] !== "mo" && formula.length > 3;
  return isOpenRow ? formula.slice(1).flatMap(topParts) : [formula];
}
