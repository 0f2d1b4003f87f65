# The emulated machine's whole firmware: it enters a Linux kernel that is already in memory, by the PVH
# protocol. That skips the BIOS, a boot loader and decompression, all slow under emulation.
# avx512.sh defines ENTRY, KERNEL, INITRD, INITRD_SIZE and MEMORY, and links this at 0xf0000.
        .code16
rom:    lgdtl   %cs:gdt_pointer - rom
        mov     $1, %eax
        mov     %eax, %cr0
        ljmpl   $8, $protected

        .code32
protected:
        mov     $16, %eax
        mov     %eax, %ds
        mov     %eax, %es
        mov     %eax, %ss
        # Bochs loads a RAM image into consecutive host blocks, but maps blocks in order of first use.
        # Touching the image in order, before any other RAM, makes the two agree.
        mov     $KERNEL, %esi
1:      mov     (%esi), %eax
        add     $4096, %esi
        cmp     $INITRD + INITRD_SIZE, %esi
        jb      1b
        # The kernel uses start_info as a stack, so it must be in RAM.
        mov     $0x7000, %ebx
        mov     $start_info, %esi
        mov     %ebx, %edi
        mov     $module - start_info, %ecx
        rep movsb
        mov     $ENTRY, %eax
        jmp     *%eax

        .balign 8
gdt:    .quad   0, 0x00cf9b000000ffff, 0x00cf93000000ffff  # flat code and data
gdt_pointer:
        .word   23
        .long   gdt

        .balign 8
start_info:
        .long   0x336ec578, 1, 0, 1  # magic, version, flags, modules
        .long   module, 0, command_line, 0, 0, 0, memory_map, 0
        .long   2, 0                 # entries in the map
module: .quad   INITRD, INITRD_SIZE, 0, 0
memory_map:
        .quad   0, 0x9f000, 1
        .quad   0x100000, MEMORY - 0x100000, 1
command_line:
        .incbin "command_line"
        .byte   0

        .code16
        .org    0xfff0               # the reset vector
        ljmp    $0xf000, $0
        .org    0x10000
