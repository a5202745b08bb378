import { InvalidArgumentError } from "commander";
import { TitanError } from "../core/errors.js";

/** Lets commander name the flag in the message of a parser from core/. */
export function flagValue<T>(parse: (text: string) => T): (text: string) => T {
  return (text) => {
    try {
      return parse(text);
    } catch (error) {
      throw error instanceof TitanError ? new InvalidArgumentError(error.hint ?? error.message) : error;
    }
  };
}

export function numberIn(min: number, max: number): (text: string) => number {
  return (text) => {
    const value = text.trim() === "" ? Number.NaN : Number(text);
    if (value >= min && value <= max) return value;
    throw new InvalidArgumentError(`Give a number from ${min} to ${max}.`);
  };
}

export function integerIn(min: number, max: number): (text: string) => number {
  return (text) => {
    const value = /^-?\d+$/.test(text.trim()) ? Number(text) : Number.NaN;
    if (value >= min && value <= max) return value;
    throw new InvalidArgumentError(`Give a whole number from ${min} to ${max}.`);
  };
}

/** One of a few words, in any letter case. */
export function oneOf<const T extends string>(choices: readonly T[]): (text: string) => T {
  return (text) => {
    const choice = choices.find((candidate) => candidate.toLowerCase() === text.trim().toLowerCase());
    if (choice) return choice;
    throw new InvalidArgumentError(`Choose from ${choices.join(", ")}.`);
  };
}

export function commaList(text: string): string[] {
  return text.split(",").flatMap((item) => item.trim() || []);
}
