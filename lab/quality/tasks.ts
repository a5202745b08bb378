import { TitanError } from "../../core/errors.js";
import { readTextFile } from "../../core/text-file.js";
import { MiB } from "../../core/units.js";
import { jsonLines } from "../common/json-lines.js";
import { fieldOf } from "../common/workload-schema.js";

const MAX_TASK_FILE_BYTES = 32 * MiB;
const NUMBER = /(?<![\p{L}\d.])-?\d+(?:,\d{3})*(?:\.\d+)?/gu;
/** A capital letter on its own, but not the words "A" and "I" where a sentence goes on. */
const LETTER = /(?<![\p{L}\d'])(?![AI] (?!is\b)\p{Ll}|I['\u2019])[A-Z](?![\p{L}\d])/u;

export interface Task {
  question: string;
  /** Any one of them is right. */
  answers: string[];
}

export interface TaskScores {
  count: number;
  accuracy: number;
  reference_accuracy: number;
  /** The fraction of questions to which both gave the same answer, right or wrong. */
  agreement: number;
}

function readTask(fields: Record<string, unknown>): Task | undefined {
  const question = fieldOf(fields, "question", "prompt");
  const answers = [fieldOf(fields, "answer", "answers") ?? []]
    .flat()
    // GSM8K puts its working first, and the answer after ####.
    .map((answer) =>
      typeof answer === "object"
        ? ""
        : String(answer)
            .replace(/^.*####/s, "")
            .trim(),
    );
  const usable = typeof question === "string" && question.trim() && answers.length > 0 && answers.every(Boolean);
  return usable ? { question, answers } : undefined;
}

export async function loadTasks(path: string): Promise<Task[]> {
  const text = await readTextFile(path, "task file", MAX_TASK_FILE_BYTES);
  const place = { what: `the task file ${path}`, hint: 'Write each line as {"question": "...", "answer": "..."}.' };
  const tasks: Task[] = [];
  for await (const task of jsonLines([`${text}\n`], place, readTask)) tasks.push(task);
  if (tasks.length > 0) return tasks;
  throw new TitanError("invalid_input", `${place.what} is empty`, { hint: place.hint });
}

/** Lower case, with one space for each run of spaces and punctuation. Each Chinese or Japanese character is a word. */
function wordsOf(text: string): string {
  const spaced = text.normalize("NFKC").replace(/[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}]/gu, " $& ");
  return spaced
    .toLowerCase()
    .replace(/[\s\p{P}`]+/gu, " ")
    .trim();
}

/** What a reply comes down to, in the form of the expected answer: its last number, its first letter, or its words. */
function answerIn(reply: string, expected: string): string {
  if (expected.match(NUMBER)?.[0] === expected) {
    const number = reply.match(NUMBER)?.at(-1);
    if (number) return String(Number(number.replaceAll(",", "")));
  } else if (/^[A-Z]$/.test(expected)) {
    const letter = LETTER.exec(reply)?.[0];
    if (letter) return letter.toLowerCase();
  } else if (wordsOf(expected) ? ` ${wordsOf(reply)} `.includes(` ${wordsOf(expected)} `) : reply.includes(expected)) {
    return expected;
  }
  return wordsOf(reply);
}

export function grade({ answers }: Task, reply: string): { right: boolean; answer: string } {
  const right = answers.some((expected) => answerIn(reply, expected) === answerIn(expected, expected));
  return { right, answer: right ? "\0right" : answerIn(reply, answers[0] ?? "") };
}

export function scoreTasks(tasks: readonly Task[], referenceReplies: string[], replies: string[]): TaskScores {
  const graded = tasks.map((task, at) => ({
    reference: grade(task, referenceReplies[at] ?? ""),
    own: grade(task, replies[at] ?? ""),
  }));
  const fraction = (holds: (pair: (typeof graded)[number]) => boolean): number =>
    graded.filter(holds).length / tasks.length;
  return {
    count: tasks.length,
    accuracy: fraction(({ own }) => own.right),
    reference_accuracy: fraction(({ reference }) => reference.right),
    agreement: fraction(({ own, reference }) => own.answer === reference.answer),
  };
}
