// Disk space that is set aside, so that owners are still stored when the disk is full.
import { appendFile, stat, truncate } from 'node:fs/promises';
import { getErrorCode } from '../common/errors.ts';

const RESERVE_BYTES = 2 ** 19;
const BLOCK_BYTES = 4096;

export class DiskReserve {
  #isFull = false;
  private readonly path: string;

  constructor(path: string) {
    this.path = path;
  }

  /** Runs `write`. If the disk is full, frees `bytes` from the reserve and retries once. */
  async writeWithReserve(bytes: number, write: () => Promise<void>): Promise<void> {
    try {
      await write();
    } catch (error) {
      if (getErrorCode(error) !== 'ENOSPC' && getErrorCode(error) !== 'EDQUOT') throw error;
      this.#isFull = false;
      await truncate(this.path, Math.max(0, (await this.#readSize()) - bytes - 4 * BLOCK_BYTES)).catch(() => {});
      await write();
    } finally {
      // Refill immediately, before another process takes the space that the replaced file freed.
      if (!this.#isFull) await this.#refill().catch(() => {});
    }
  }

  async #readSize(): Promise<number> {
    return (await stat(this.path).catch(() => undefined))?.size ?? 0;
  }

  async #refill(): Promise<void> {
    await appendFile(this.path, Buffer.alloc(Math.max(0, RESERVE_BYTES - (await this.#readSize())), ' '), {
      mode: 0o600,
    });
    this.#isFull = true;
  }
}
