/** How far one long transfer or conversion has come. Its last report has `doneBytes` equal to `totalBytes`. */
export interface Progress {
  label: string;
  doneBytes: number;
  totalBytes: number;
}

export type OnProgress = (progress: Progress) => void;
